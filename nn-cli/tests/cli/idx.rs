//! `nn train --data`: IDX files under the names that mirrors give them, and damaged ones.

use crate::folder::{Folder, mentions};
use flate2::{Compression, write::GzEncoder};
use nn_test_support::{self as support, fail, succeed};
use serde_json::Value;
use std::io::Write;
use std::process::Command;

const NAMES: [&str; 4] = [
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
];

fn header(shape: &[u32]) -> Vec<u8> {
    let lengths = shape.iter().flat_map(|length| length.to_be_bytes());
    [0, 0, 8, shape.len() as u8].into_iter().chain(lengths).collect()
}

/// Images of 2 by 3 pixels, where the bright pixel's position is the label.
fn part(count: u32) -> [Vec<u8>; 2] {
    let labels = (0..count).map(|i| (i % 6) as u8);
    let pixels = labels.clone().flat_map(|label| (0..6).map(move |at| 255 * u8::from(at == label)));
    [
        header(&[count, 2, 3]).into_iter().chain(pixels).collect(),
        header(&[count]).into_iter().chain(labels).collect(),
    ]
}

fn files() -> Vec<Vec<u8>> {
    [part(300), part(30)].concat()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn folder_of(files: Vec<Vec<u8>>, rename: impl Fn(&str) -> String) -> Folder {
    let folder = Folder::new();
    for (name, bytes) in NAMES.iter().zip(files) {
        folder.write(rename(name), bytes);
    }
    folder
}

fn train(folder: &Folder) -> Command {
    let mut nn = support::nn();
    nn.args(["train", "--json", "--data"]).arg(folder.path());
    nn
}

#[test]
fn every_mirrors_spelling_trains_the_same() {
    let run = |folder: Folder| {
        let result: Value = serde_json::from_str(&succeed(&mut train(&folder))).unwrap();
        assert_eq!(result["test_accuracy"], 1.0);
        result["epoch_losses"].as_array().unwrap().clone()
    };
    let clean = run(folder_of(files(), str::to_string));
    assert_eq!(clean.len(), 5);
    let spellings: [fn(&str) -> String; 7] = [
        |name| format!("{name}.gz"),
        |name| name.replace("-idx", ".idx"),
        |name| name.replace('-', "_"),
        |name| format!("{name}.gz").to_uppercase(),
        |name| format!("emnist-digits-{}", name.replace("t10k", "test")),
        |name| format!("{name}/{name}"),
        |name| format!("raw/{name}"),
    ];
    for (i, rename) in spellings.into_iter().enumerate() {
        let zipped = files().iter().map(|bytes| gzip(bytes)).collect();
        let folder = folder_of(if i % 2 == 0 { files() } else { zipped }, rename);
        for other in ["README", "._train-images-idx3-ubyte", "train-images-idx3-ubyte.gz.md5"] {
            folder.write(other, "not data");
        }
        assert_eq!(run(folder), clean, "{}", rename(NAMES[0]));
    }
}

#[test]
fn a_damaged_file_is_named_with_its_cause() {
    let [images, labels] = part(300);
    let zipped = gzip(&images);
    let mut bad_checksum = zipped.clone();
    bad_checksum[zipped.len() - 6] ^= 1;
    let cases = [
        (0, images[..1000].to_vec(), "truncated after 984 of the 1800 bytes"),
        (0, images[..10].to_vec(), "truncated inside its header"),
        (0, Vec::new(), "truncated inside its header"),
        (0, zipped[..zipped.len() - 12].to_vec(), "truncated"),
        (0, bad_checksum, "gzip data is damaged"),
        (0, [&images[..], b"x"].concat(), "goes on after"),
        (0, b"<html>Forbidden</html>".to_vec(), "not an IDX file"),
        (0, [&[0, 0, 13], &images[3..]].concat(), "unsigned bytes"),
        (0, labels, "must have rank 3"),
        (0, header(&[0, 2, 3]), "empty"),
        (0, header(&[u32::MAX; 3]), "over the limit"),
        (0, header(&[1 << 10; 3]), "truncated after 0"),
        (0, [header(&[1, 300, 300]), vec![0; 90_000]].concat(), "limit of 65536 pixels"),
        (1, part(299)[1].clone(), "299 labels"),
        (2, [header(&[30, 3, 2]), vec![0; 180]].concat(), "[3, 2]"),
    ];
    for (at, bytes, cause) in cases {
        let mut files = files();
        files[at] = bytes;
        mentions(&fail(&mut train(&folder_of(files, str::to_string)), 1), &[NAMES[at], cause]);
    }
}

#[test]
fn a_missing_or_ambiguous_file_is_an_error() {
    let folder = folder_of(files()[..3].to_vec(), str::to_string);
    mentions(&fail(&mut train(&folder), 1), &["has no t10k-labels-idx1-ubyte"]);
    folder.write("other-train-images-idx3-ubyte", "");
    mentions(&fail(&mut train(&folder), 1), &["other-train-images", "two data sets"]);
    mentions(&fail(support::nn().args(["train", "--data", "/no/such"]), 1), &["/no/such"]);
}
