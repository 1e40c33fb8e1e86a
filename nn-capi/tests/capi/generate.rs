//! Writes what `signatures` derives: all of `typed/entries.rs`, and the code of nn.h's typed part.
//! `NN_BLESS=1` stores them.
//!
//! The comments of nn.h and the order of its items are written by hand, and stay. A new item starts
//! with its comment from the table of operations, and can then be moved and reworded.

use crate::header::{header, tokens};
use crate::signatures::{Function, Options, functions, options};
use nn_plugin_api::params::Kind;
use nn_plugin_api::{Choice, DeviceKind, Op};
use nn_test_support::root;
use std::fs;

const COLUMNS: usize = 100;

/// The heading before which a new operation goes.
const END_OF_TYPED_PART: &str = "// ---- Programs ";

/// `first` and then the words, on lines that go on with `indent`.
fn wrap<'a>(first: &str, indent: &str, words: impl IntoIterator<Item = &'a str>) -> String {
    let mut lines = vec![first.to_owned()];
    for (at, word) in words.into_iter().enumerate() {
        let line = lines.last_mut().unwrap();
        match at {
            0 => *line += word,
            _ if line.len() + 1 + word.len() <= COLUMNS => *line += &format!(" {word}"),
            _ => lines.push(format!("{indent}{word}")),
        }
    }
    lines.join("\n") + "\n"
}

fn comment(indent: &str, text: &str) -> String {
    let start = format!("{indent}// ");
    wrap(&start, &start, text.replace('`', "").split_whitespace())
}

/// A call-like line, broken only between arguments. With no `indent`, they align.
fn wrap_arguments(line: &str, indent: Option<usize>) -> String {
    let (head, arguments) = line.split_at(line.find('(').unwrap() + 1);
    let indent = " ".repeat(indent.unwrap_or(head.len()));
    wrap(head, &indent, arguments.split_inclusive(',').map(str::trim))
}

fn entries() -> String {
    let all = Op::ALL.iter().flat_map(|&op| functions(op));
    let lines: String =
        all.map(|function| wrap_arguments(&format!("    {}", function.entry()), Some(8))).collect();
    format!(
        "//! The typed functions of nn.h. The test `generate` writes this file from the table of \
         operations.\n\nuse super::*;\n\nfunctions! {{\n{lines}}}\n"
    )
}

struct Header(String);

impl Header {
    /// Replaces the text from `start` to the next `end`, and says whether there was any.
    fn replace(&mut self, start: &str, end: &str, new: &str) -> bool {
        let Some(from) = self.0.find(start) else { return false };
        let to = from + self.0[from..].find(end).unwrap() + end.len();
        self.0.replace_range(from..to, new);
        true
    }

    fn insert_before(&mut self, mark: &str, new: &str) {
        self.0.insert_str(self.0.find(mark).unwrap(), new);
    }

    fn put_choices(&mut self, prefix: &str, choices: &[Choice]) {
        // Where the line after the last value is.
        let mut next = None;
        for choice in choices {
            let start = format!("#define NN_{prefix}_{} ", choice.name.to_uppercase());
            let line = format!("{start}{}\n", choice.code);
            if !self.replace(&start, "\n", &line) {
                let new = comment("", choice.doc) + &line;
                match next {
                    Some(at) => self.0.insert_str(at, &new),
                    None => self.insert_before(END_OF_TYPED_PART, &(new + "\n")),
                }
            }
            next = self.0.find(&line).map(|at| at + line.len());
        }
    }

    fn put_options(&mut self, options: &Options) {
        let Options { name, fields, macro_name, defaults } = options;
        let (opening, closing) = (format!("typedef struct {name} {{\n"), format!("}} {name};\n"));
        let define = format!("#define {macro_name} ");
        let fits = define.len() + defaults.len() <= COLUMNS;
        let whole = format!("{define}{}{defaults}\n", if fits { "" } else { "\\\n  " });
        if !self.replace(&define, "}\n", &whole) {
            self.insert_before(END_OF_TYPED_PART, &format!("{opening}{closing}{whole}\n"));
        }
        let old = self.0.split_once(&opening).unwrap().1.split_once(&closing).unwrap().0;
        let mut body = "  size_t struct_size;\n".to_owned();
        for (declaration, doc) in fields {
            let line = format!("  {declaration};\n");
            let own = old.split_once(&line).and_then(|(before, _)| before.rsplit(";\n").next());
            body += &own.map_or_else(|| comment("  ", doc), String::from);
            body += &line;
        }
        self.replace(&opening, &closing, &format!("{opening}{body}{closing}"));
    }

    fn put_functions(&mut self, functions: &[Function], doc: &str) {
        let mut new = String::new();
        for function in functions {
            let declaration = wrap_arguments(&function.declaration(), None);
            if !self.replace(&format!("NN_API NnResult {}(", function.name), ";\n", &declaration) {
                new += &declaration;
            }
        }
        if !new.is_empty() {
            self.insert_before(END_OF_TYPED_PART, &format!("{}{new}\n", comment("", doc)));
        }
    }
}

/// nn.h with its code brought up to date.
fn refreshed(header: String) -> String {
    let mut header = Header(header);
    header.put_choices("DEVICE", DeviceKind::CHOICES);
    for (&op, choice) in Op::ALL.iter().zip(Op::CHOICES) {
        for field in op.def().params.iter().flat_map(|def| def.fields) {
            if let Kind::Choice(prefix, choices) = field.kind {
                header.put_choices(prefix, choices);
            }
        }
        options(op).inspect(|options| header.put_options(options));
        header.put_functions(&functions(op), choice.doc);
    }
    header.0
}

#[test]
fn the_header_and_the_entries_are_in_step_with_the_table_of_operations() {
    let nn_h = refreshed(header("nn.h"));
    for (file, generated) in [("include/nn.h", nn_h), ("nn-capi/src/typed/entries.rs", entries())] {
        let path = root().join(file);
        if fs::read_to_string(&path).unwrap() != generated {
            let blessed = std::env::var_os("NN_BLESS").is_some();
            assert!(blessed, "{file} is out of date: run this test with NN_BLESS=1");
            fs::write(path, generated).unwrap();
        }
    }
}

#[test]
fn what_the_header_lacks_or_has_wrong_is_written_anew() {
    let stored = header("nn.h");
    let mut spoilt = Header(stored.replace("nn_neg(const NnTensor *x", "nn_neg(double x"));
    assert!(spoilt.replace("// The tanh approximation of GELU.\n#define", "7\n", ""));
    assert!(spoilt.replace("  // How much of the parameter is added", "double l2;\n", ""));
    assert_eq!(tokens(&refreshed(spoilt.0)), tokens(&stored));

    let mut lacking = Header(stored);
    assert!(lacking.replace("typedef struct NnAttentionOptions", "NnTensor **lse);\n", ""));
    let mended = refreshed(lacking.0);
    for line in ["  int64_t causal;\n", "#define NN_ATTENTION_DEFAULTS {", " nn_attention(const "] {
        assert_eq!(mended.matches(line).count(), 1, "{line}");
    }
}
