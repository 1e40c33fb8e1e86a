//! `nn train --data`: IDX files under the names that mirrors give them, and damaged ones.

use crate::folder::{Folder, mentions};
use flate2::{Compression, write::GzEncoder};
use nn_test_support::{self as support, fail, succeed};
use serde_json::Value;
use std::io::Write;
use std::path::Path;
use std::process::Command;

pub const NAMES: [&str; 4] = [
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

pub fn files() -> Vec<Vec<u8>> {
    [part(300), part(30)].concat()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn folder_of(files: Vec<Vec<u8>>, rename: impl Fn(&str) -> String) -> Folder {
    let folder = Folder::new();
    for (name, bytes) in NAMES.iter().zip(files) {
        folder.write(rename(name), bytes);
    }
    folder
}

pub fn train(folder: &Folder) -> Command {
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

fn losses(data: &Path) -> Value {
    let json = succeed(support::nn().args(["train", "--json", "--data"]).arg(data));
    serde_json::from_str::<Value>(&json).unwrap()["epoch_losses"].take()
}

/// A label file as rows of big-endian i32, with the class first.
fn as_rows(labels: &[u8], columns: u32) -> Vec<u8> {
    let classes = &labels[8..];
    let mut bytes = header(&[classes.len() as u32, columns]);
    bytes[2] = 12;
    for &class in classes {
        bytes.extend(i32::from(class).to_be_bytes());
        bytes.extend((1..columns).flat_map(|column| (1000 + column).to_be_bytes()));
    }
    bytes
}

#[test]
fn qmnists_labels_are_the_first_of_eight_columns() {
    let qmnist = |columns, edit: fn(&mut [u8])| {
        let mut files = files();
        for at in [1, 3] {
            files[at] = as_rows(&files[at], columns);
            edit(&mut files[at]);
        }
        folder_of(files, |name| {
            format!("qmnist-{name}").replace("t10k", "test").replace("idx1-ubyte", "idx2-int")
        })
    };
    let plain = folder_of(files(), str::to_string);
    assert_eq!(losses(qmnist(8, |_| {}).path()), losses(plain.path()));
    mentions(&fail(&mut train(&qmnist(6, |_| {})), 1), &["idx2-int", "6 integers"]);
    mentions(&fail(&mut train(&qmnist(8, |bytes| bytes[14] = 1)), 1), &["row 0", "class 256"]);
}

#[test]
fn a_prefix_or_a_root_leads_to_the_right_set() {
    let sets = [files(), [part(200), part(30)].concat()];
    let want = sets.clone().map(|files| losses(folder_of(files, str::to_string).path()));
    assert_ne!(want[0], want[1]);
    let root = Folder::new();
    let add = |set: usize, start: &str| {
        for (name, bytes) in NAMES.iter().zip(&sets[set]) {
            root.write(format!("{start}{name}"), bytes);
        }
    };
    let refused =
        |data: &str| fail(support::nn().args(["train", "--data"]).arg(root.path().join(data)), 1);
    add(0, "FashionMNIST/raw/");
    assert_eq!(losses(root.path()), want[0]);

    add(0, "EMNIST/raw/emnist-digits-");
    add(1, "EMNIST/raw/emnist-digits-small-");
    mentions(&refused(""), &["3 data sets", "/FashionMNIST ", "/EMNIST/emnist-digits-small "]);
    mentions(&refused("EMNIST/emnist-letters"), &["emnist-letters", "/EMNIST/emnist-digits "]);
    for (data, set) in [
        ("FashionMNIST", 0),
        ("EMNIST/emnist-digits", 0),
        ("EMNIST/raw/EMNIST_Digits_", 0),
        ("EMNIST/raw/emnist-digits-small", 1),
    ] {
        assert_eq!(losses(&root.path().join(data)), want[set], "{data}");
    }
}
