//! The images to train on: the embedded digits, or a folder of IDX files.

use super::idx;
use crate::Result;
use flate2::bufread::GzDecoder;
use std::fs::{self, File};
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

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

    /// The four files of a set in MNIST's format.
    pub fn from_folder(folder: &Path) -> Result<Self> {
        let files = files_in(folder).map_err(|error| {
            format!("{}: {error}. --data takes the folder of the IDX files", folder.display())
        })?;
        let find = |part, content| find(folder, &files, part, content);
        let train = [find("train", "images")?, find("train", "labels")?];
        let test = [find("t10k", "images")?, find("t10k", "labels")?];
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

    /// A model's input for each value of a pixel. The training pixels get mean 0 and variance 1.
    pub fn standardized(&self) -> [f32; 256] {
        let pixels = self.train.pixels.iter().map(|&pixel| u64::from(pixel));
        let (sum, squares) = pixels.fold((0, 0), |(sum, squares), p| (sum + p, squares + p * p));
        let count = self.train.pixels.len() as f64;
        let mean = sum as f64 / count;
        let deviation = (squares as f64 / count - mean * mean).max(1e-6).sqrt();
        std::array::from_fn(|pixel| ((pixel as f64 - mean) / deviation) as f32)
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

/// The files of a folder, of torchvision's `raw` in it, and of the folders that some archives
/// wrap each file in.
fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = |folder: &Path| -> io::Result<Vec<_>> {
        Ok(fs::read_dir(folder)?.flatten().map(|entry| entry.path()).collect())
    };
    let mut files = entries(folder)?;
    let wrappers = files.iter().filter(|path| path.ends_with("raw") || Name::of(path).is_some());
    let inner: Vec<_> = wrappers.flat_map(|path| entries(path).unwrap_or_default()).collect();
    files.extend(inner);
    files.retain(|path| path.is_file());
    // A plain file comes before its gzipped twin.
    files.sort();
    Ok(files)
}

/// A name such as `train-images-idx3-ubyte.gz`, `t10k-labels.idx1-ubyte` or
/// `emnist-digits-test-images-idx3-ubyte`, in any letter case.
struct Name {
    set: String,
    part: &'static str,
    content: String,
}

impl Name {
    fn of(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        let mut words: Vec<_> = name.split(['-', '_', '.']).collect();
        while words.pop_if(|word| ["gz", "ubyte", "idx", "idx1", "idx3"].contains(word)).is_some() {
        }
        let content = words.pop().filter(|word| ["images", "labels"].contains(word))?.into();
        let part = match words.pop()? {
            "train" => "train",
            "t10k" | "test" => "t10k",
            _ => return None,
        };
        (!name.starts_with('.')).then(|| Self { set: words.join("-"), part, content })
    }
}

fn find<'a>(folder: &Path, files: &'a [PathBuf], part: &str, content: &str) -> Result<&'a Path> {
    let named = files.iter().filter_map(|path| Some((path, Name::of(path)?)));
    let mut matching =
        named.clone().filter(|(_, name)| name.part == part && name.content == content);
    let Some((path, name)) = matching.next() else {
        let rank = if content == "images" { 3 } else { 1 };
        let folder = folder.display();
        return Err(format!(
            "{folder} has no {part}-{content}-idx{rank}-ubyte, with or without .gz"
        )
        .into());
    };
    match named.clone().find(|(_, other)| other.set != name.set) {
        None => Ok(path),
        Some((other, _)) => {
            let (path, other) = (path.display(), other.display());
            Err(format!("{path} and {other} are of two data sets. Give each its own folder").into())
        }
    }
}
