//! The images to train on: the embedded digits, or a folder of IDX files.

use super::{idx, sets};
use crate::Result;
use flate2::Crc;
use flate2::bufread::GzDecoder;
use std::fs::File;
use std::io::{self, BufReader};
use std::path::Path;

/// By E. Alpaydin and C. Kaynak, under CC BY 4.0: see the NOTICE beside the file.
const DIGITS: &[u8] = include_bytes!("../../data/digits.csv.gz");

/// The first layer's size grows with an image's.
const MOST_PIXELS: usize = 1 << 16;

/// Labelled images, one after another.
#[derive(Default)]
pub struct Images {
    pub pixels: Vec<u8>,
    pub labels: Vec<u8>,
}

/// Grey images of one size, to train and to test on. Neither part is empty.
pub struct Dataset {
    pub height: usize,
    pub width: usize,
    pub train: Images,
    pub test: Images,
}

impl Dataset {
    /// The UCI handwritten digits, with every fifth image held out.
    pub fn digits() -> Result<Self> {
        let (mut train, mut test) = (Images::default(), Images::default());
        for (number, line) in io::read_to_string(GzDecoder::new(DIGITS))?.lines().enumerate() {
            let part = if number % 5 == 0 { &mut test } else { &mut train };
            let mut values = line.split(',').map(str::parse).collect::<Result<Vec<u8>, _>>()?;
            part.labels.extend(values.pop());
            part.pixels.extend(values);
        }
        Ok(Self { height: 8, width: 8, train, test })
    }

    /// The set in MNIST's format that a value of `--data` names.
    pub fn from_files(path: &Path) -> Result<Self> {
        let set = sets::choose(path)?;
        let train = [set.file("train", "images")?, set.file("train", "labels")?];
        let test = [set.file("t10k", "images")?, set.file("t10k", "labels")?];
        let test_file = test[0].display();
        let ((size, train), (test_size, test)) = (read_images(train)?, read_images(test)?);
        if size != test_size {
            let text = format!(
                "{test_file}: its images are {test_size:?}, and those to train on are {size:?}"
            );
            return Err(text.into());
        }
        Ok(Self { height: size[0], width: size[1], train, test })
    }

    /// One more than the highest label.
    pub fn classes(&self) -> usize {
        let labels = self.train.labels.iter().chain(&self.test.labels);
        labels.max().map_or(1, |&highest| usize::from(highest) + 1)
    }

    /// What gives the training pixels mean 0 and variance 1.
    pub fn scale(&self) -> Scale {
        let pixels = self.train.pixels.iter().map(|&pixel| u64::from(pixel));
        let (sum, squares) = pixels.fold((0, 0), |(sum, squares), p| (sum + p, squares + p * p));
        let count = self.train.pixels.len() as f64;
        let mean = sum as f64 / count;
        Scale { mean, deviation: (squares as f64 / count - mean * mean).max(1e-6).sqrt() }
    }

    /// The CRC-32 of the height and width as big-endian u32, the training pixels and their labels.
    pub fn checksum(&self) -> u32 {
        let mut crc = Crc::new();
        crc.update(&(self.height as u32).to_be_bytes());
        crc.update(&(self.width as u32).to_be_bytes());
        crc.update(&self.train.pixels);
        crc.update(&self.train.labels);
        crc.sum()
    }
}

/// A model's input is `(pixel - mean) / deviation`.
#[derive(Clone, Copy)]
pub struct Scale {
    pub mean: f64,
    pub deviation: f64,
}

impl Scale {
    /// The input for each value of a pixel.
    pub fn inputs(self) -> [f32; 256] {
        std::array::from_fn(|pixel| ((pixel as f64 - self.mean) / self.deviation) as f32)
    }
}

fn read_images([images, labels]: [&Path; 2]) -> Result<([usize; 2], Images)> {
    let read = |path: &Path, rank| {
        let file = File::open(path).map_err(|error| error.to_string());
        let array = file.and_then(|file| idx::read(BufReader::with_capacity(1 << 16, file), rank));
        array.map_err(|cause| format!("{}: {cause}", path.display()))
    };
    let (pixels, classes) = (read(images, 3)?, read(labels, 1)?);
    let (images, labels) = (images.display(), labels.display());
    let (count, size) = (pixels.shape[0], [pixels.shape[1], pixels.shape[2]]);
    if size[0] * size[1] > MOST_PIXELS {
        return Err(format!(
            "{images}: images of {size:?} are over the limit of {MOST_PIXELS} pixels"
        )
        .into());
    }
    if classes.values.len() != count {
        let found = classes.values.len();
        return Err(format!("{images} has {count} images, but {labels} has {found} labels").into());
    }
    Ok((size, Images { pixels: pixels.values, labels: classes.values }))
}
