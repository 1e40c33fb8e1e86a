//! Where plugins are looked for, and in which order.

use crate::folder::{Folder, Listing, mentions, text};
use nn_test_support::{self as support, Need, have, succeed};
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

fn sources(listing: &Listing) -> Vec<PathBuf> {
    listing.0.iter().map(|entry| text(&entry["source"]).into()).collect()
}

/// Puts the program at a path of the test's.
fn place_nn(path: &Path) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    succeed(Command::new("cp").arg(support::nn().get_program()).arg(path));
}

#[test]
fn the_first_usable_plugin_of_a_name_wins() {
    if !have(Need::COMPILERS) {
        return;
    }
    let folders = [Folder::new(), Folder::new(), Folder::new()];
    let manifests = [
        folders[0].plugin("twin", &["ON_ENTRY=return NULL"]),
        folders[1].plugin("twin", &[]),
        folders[2].plugin("twin", &["ON_ENTRY=abort()"]),
    ];
    let path = std::env::join_paths(folders.iter().map(Folder::path)).unwrap();
    let listing = Listing::of(support::nn().env("NN_PLUGIN_PATH", path), &[]);
    assert_eq!(listing.summary(), ["twin rejected", "twin available", "twin shadowed"]);
    assert_eq!(sources(&listing), manifests);
    mentions(text(&listing.0[2]["reason"]), &[manifests[1].to_str().unwrap()]);
}

#[test]
fn the_variable_can_be_spelled_in_many_ways() {
    if !have(Need::COMPILERS) {
        return;
    }
    let (folder, elsewhere) = (Folder::new(), Folder::new());
    folder.plugin("tiny", &[]);
    elsewhere.manifest("in-the-current-directory", "");
    elsewhere.write("plugins/below-it.toml", "");
    symlink(folder.path(), elsewhere.path().join("link")).unwrap();
    let name = folder.path().file_name().unwrap().to_str().unwrap();
    let spellings = [
        "@",
        "@/",
        ":@::",
        "@//:@:link",
        "~/#",
        "../#",
        "@/tiny.toml",
        "@/tiny.toml:@",
        "/no/such:@",
    ];
    for spelling in spellings {
        let value = spelling.replace('#', name).replace('@', folder.path().to_str().unwrap());
        let mut nn = support::nn();
        nn.env("NN_PLUGIN_PATH", value).env("HOME", folder.path().parent().unwrap());
        let listing = Listing::of(nn.current_dir(elsewhere.path()), &[]);
        assert_eq!(listing.summary(), ["tiny available"], "{spelling}");
    }
    let output = support::nn().env("NN_PLUGIN_PATH", "/no/such").arg("list").output().unwrap();
    mentions(&String::from_utf8_lossy(&output.stderr), &["NN_PLUGIN_PATH", "/no/such"]);
}

#[test]
fn folders_can_have_any_name() {
    if !have(Need::COMPILERS) {
        return;
    }
    let folder = Folder::new();
    let files = [folder.library("tiny", &[]), folder.manifest("tiny", "")];
    let mut names: Vec<OsString> = vec!["two words".into(), "größe 插件".into(), "-x".into()];
    if cfg!(target_os = "linux") {
        names.push(std::os::unix::ffi::OsStringExt::from_vec(b"caf\xe9".into()));
    }
    for name in names {
        let inner = folder.path().join(&name);
        fs::create_dir(&inner).unwrap();
        for file in &files {
            fs::copy(file, inner.join(file.file_name().unwrap())).unwrap();
        }
        let listing = Listing::of(support::nn().env("NN_PLUGIN_PATH", &inner), &[]);
        assert_eq!(listing.summary(), ["tiny available"], "{name:?}");
        mentions(
            &succeed(support::nn().arg("manifest").arg(inner.join("libtiny.so"))),
            &["libtiny.so"],
        );
    }
}

#[test]
fn odd_entries_do_not_end_the_scan_and_verbose_says_what_became_of_each() {
    if !have(Need::COMPILERS) {
        return;
    }
    let (folder, real) = (Folder::new(), Folder::new());
    symlink("nowhere", folder.path().join("dangling.toml")).unwrap();
    symlink("loop.toml", folder.path().join("loop.toml")).unwrap();
    symlink(real.plugin("linked", &[]), folder.path().join("linked.toml")).unwrap();
    succeed(Command::new("mkfifo").arg(folder.path().join("pipe.toml")));
    for other in ["._z.toml", "README.md", "z.toml~", "folder.toml/inner.toml"] {
        folder.write(other, "\0");
    }
    folder.plugin("z", &[]);
    assert_eq!(
        folder.list().summary(),
        ["dangling rejected", "linked available", "loop rejected", "pipe rejected", "z available"]
    );
    let verbose = succeed(folder.nn().args(["list", "--verbose"]));
    let searched = format!("Searched {} (in NN_PLUGIN_PATH)", folder.path().display());
    let notes =
        ["._z.toml: passed over: hidden", "README.md: passed over", "z.toml: taken", "f32: neg"];
    mentions(&verbose, &[&searched]);
    mentions(&verbose, &notes);
}

#[test]
fn the_default_folders_come_in_order_and_never_depend_on_the_current_one() {
    let root = Folder::new();
    let program = root.path().join("install/bin/nn");
    place_nn(&program);
    symlink(&program, root.path().join("link")).unwrap();
    let order = [
        "variable",
        "install/bin/plugins",
        "install/lib/nn/plugins",
        "data/nn/plugins",
        "home/.local/lib/nn/plugins",
    ]
    .map(|folder| root.write(format!("{folder}/x.toml"), ""));
    let found = |variables: &[(&str, &Path)]| {
        let mut nn = support::command(root.path().join("link"));
        nn.env("NN_PLUGIN_PATH", root.path().join("variable")).current_dir(root.path());
        nn.env("XDG_DATA_HOME", root.path().join("data")).env("HOME", root.path().join("home"));
        let mut found = sources(&Listing::of(nn.envs(variables.iter().copied()), &[]));
        found.retain(|source| source.starts_with(root.path()));
        found
    };
    assert_eq!(found(&[]), order);
    assert_eq!(found(&[("NN_PLUGIN_DEFAULTS", "0".as_ref())]), order[..1]);
    assert_eq!(found(&[("HOME", "home".as_ref()), ("XDG_DATA_HOME", "data".as_ref())]), order[..3]);
}

#[test]
fn a_set_id_program_searches_only_the_system() {
    let folder = Folder::new();
    let program = folder.path().join("bin/nn");
    place_nn(&program);
    folder.write("x.toml", "");
    folder.write("bin/plugins/y.toml", "");
    let found = || {
        let listing =
            Listing::of(support::command(&program).env("NN_PLUGIN_PATH", folder.path()), &[]);
        sources(&listing).iter().filter(|source| source.starts_with(folder.path())).count()
    };
    assert_eq!(found(), 2);

    // A user can give a file to any of their groups, and root to any at all.
    let own: u32 = succeed(Command::new("id").arg("-g")).trim().parse().unwrap();
    let groups = succeed(Command::new("id").arg("-G")) + " 65534";
    let mut others = groups.split_whitespace().flat_map(str::parse).filter(|&group| group != own);
    let set_id = |file: &Path, group| {
        chown(file, None, Some(group))
            .and(fs::set_permissions(file, PermissionsExt::from_mode(0o2700)))
    };
    let witness = folder.path().join("id");
    succeed(Command::new("cp").arg("/usr/bin/id").arg(&witness));
    let takes_effect = |&group: &u32| {
        let output =
            set_id(&witness, group).and_then(|()| Command::new(&witness).arg("-g").output());
        output.is_ok_and(|output| output.stdout == format!("{group}\n").as_bytes())
    };
    match others.find(takes_effect) {
        Some(group) => {
            set_id(&program, group).unwrap();
            assert_eq!(program.metadata().unwrap().gid(), group);
            assert_eq!(found(), 0);
        }
        None => eprintln!("this user or file system cannot make a set-gid program"),
    }
}
