//! What is wrong with a program, and where.

use std::fmt;

/// How many characters of a long line are shown on each side of the caret.
const CONTEXT: usize = 60;

/// A fault at a byte of the text.
#[derive(Debug)]
pub(super) struct Fault {
    at: usize,
    message: String,
}

impl Fault {
    #[cold]
    pub(super) fn new(at: usize, message: impl Into<String>) -> Self {
        Self { at, message: message.into() }
    }

    pub(super) fn locate(self, part: &'static str, text: &str) -> Diagnostic {
        let (before, after) = text.split_at(text.floor_char_boundary(self.at));
        let left: Vec<char> = before.rsplit('\n').next().unwrap_or_default().chars().collect();
        let right = after.lines().next().unwrap_or_default();

        let hidden = left.len().saturating_sub(CONTEXT);
        let mut excerpt = String::from(if hidden > 0 { "..." } else { "" });
        let caret = excerpt.len() + left.len() - hidden;
        let shown = left[hidden..].iter().copied().chain(right.chars().take(CONTEXT));
        excerpt.extend(shown.map(|c| if c.is_control() { ' ' } else { c }));
        if right.chars().nth(CONTEXT).is_some() {
            excerpt += "...";
        }
        let line = 1 + before.matches('\n').count();
        Diagnostic { part, line, column: left.len() + 1, message: self.message, excerpt, caret }
    }
}

/// A fault as a user sees it. Lines and columns count from 1, and columns count characters.
#[derive(Debug)]
pub(crate) struct Diagnostic {
    part: &'static str,
    line: usize,
    column: usize,
    message: String,
    excerpt: String,
    caret: usize,
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { part, line, column, message, excerpt, caret } = self;
        writeln!(f, "line {line}, column {column} of the {part}: {message}")?;
        write!(f, "    {excerpt}\n    {:caret$}^", "")
    }
}

/// A name or a token in quotes, cut short if it is long.
pub(super) fn quote(text: &str) -> String {
    match text.char_indices().nth(40) {
        Some((cut, _)) => format!("`{}...`", &text[..cut]),
        None => format!("`{text}`"),
    }
}
