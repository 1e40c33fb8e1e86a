//! nn.h agrees with nn_plugin.h and with the library.

use crate::signatures::options;
use crate::{STRICT, Tree, here};
use nn_plugin_api::Op;
use nn_test_support::{Need, command, have, root, succeed};
use std::fs;

pub fn header(name: &str) -> String {
    fs::read_to_string(root().join("include").join(name)).unwrap()
}

/// C or Rust without its comments, as tokens that are parted by single spaces.
pub fn tokens(text: &str) -> String {
    let code: Vec<_> = text.lines().filter_map(|line| line.split("//").next()).collect();
    let spaced = |c: char| match c {
        '\\' => " ".into(),
        _ if c.is_ascii_punctuation() && !"_.#-".contains(c) => format!(" {c} "),
        _ => c.to_string(),
    };
    let code: String = code.join("\n").chars().map(spaced).collect();
    format!(" {} ", code.split_whitespace().collect::<Vec<_>>().join(" "))
}

/// The result type, the name and the argument count of each function.
fn declared() -> Vec<(String, String, usize)> {
    let function = |text: &str| {
        let (head, arguments) = text.split_once(" ) ;")?.0.split_once(" ( ")?;
        let (result, name) = head.rsplit_once(' ').filter(|(_, name)| name.starts_with("nn_"))?;
        Some((
            result.into(),
            name.into(),
            if arguments == "void" { 0 } else { arguments.split(',').count() },
        ))
    };
    tokens(&header("nn.h")).split(" NN_API ").filter_map(function).collect()
}

/// A macro that the two define differently would be an error here.
#[test]
fn the_headers_compile_alone_and_together_as_c99_and_cpp17() {
    if !have(Need::COMPILERS) {
        return;
    }
    let folder = nn_test_support::folder();
    let defaults = Op::ALL.iter().filter_map(|&op| {
        options(op).map(|options| format!("{} for_{op} = {};\n", options.name, options.macro_name))
    });
    let (host, plugin) = (header("nn.h") + &defaults.collect::<String>(), header("nn_plugin.h"));
    for text in [host.clone(), plugin.clone(), host.clone() + &plugin, plugin + &host] {
        fs::write(folder.path().join("headers.h"), text).unwrap();
        fs::write(folder.path().join("user"), "#include \"headers.h\"\n").unwrap();
        for (compiler, language) in [("cc", ["-xc", "-std=c99"]), ("c++", ["-xc++", "-std=c++17"])]
        {
            let mut compile = command(compiler);
            succeed(
                compile
                    .args(language)
                    .args(STRICT)
                    .arg("-fsyntax-only")
                    .arg(folder.path().join("user")),
            );
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn the_library_has_its_soname_and_exports_exactly_the_header() {
    use std::collections::BTreeSet;
    let Some(tree) = Tree::new(&[]) else { return };
    let symbols = succeed(command("nm").args(["--dynamic", "--defined-only"]).arg(tree.libnn()));
    let exported: BTreeSet<_> =
        symbols.lines().filter_map(|line| line.split(' ').nth(2)).map(String::from).collect();
    let declared: BTreeSet<_> = declared().into_iter().map(|(_, name, _)| name).collect();
    assert!(declared.len() > 200);
    assert_eq!(exported.symmetric_difference(&declared).collect::<Vec<_>>(), [""; 0]);
    assert!(
        succeed(command("readelf").arg("-d").arg(tree.libnn())).contains("soname: [libnn.so.1]")
    );
}

#[test]
fn every_function_survives_null_for_every_argument() {
    let Some(tree) = Tree::new(&[]) else { return };
    let call = |(result, name, count): (String, String, usize)| {
        let call = format!("{name}({})", vec!["0"; count].join(", "));
        match &result[..] {
            "NnResult" if name == "nn_set_log" => format!("OK({call});\n"),
            "NnResult" => format!("FAILS(INVALID, \"{name}: \", {call});\n"),
            "void" => format!("{call};\n"),
            _ => format!("CHECK({call});\n"),
        }
    };
    let calls: String = declared().into_iter().map(call).collect();
    let text = format!(
        "#include {:?}\nint main(void) {{\n{calls}puts(nn_operations()); }}\n",
        here("c/check.h")
    );
    fs::write(tree.path("nulls.c"), text).unwrap();
    let json = succeed(&mut command(tree.host(&tree.path("nulls.c"), &[])));

    let operations: Vec<serde_json::Value> = serde_json::from_str(&json).unwrap();
    assert!(
        operations
            .iter()
            .map(|op| op["name"].as_str().unwrap())
            .eq(Op::ALL.iter().map(|op| op.name()))
    );
}
