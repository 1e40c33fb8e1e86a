//! Splits the text into tokens, as C does.

use super::MAX_TEXT;
use super::constants::Literal;
use super::diagnostic::{Fault, quote};

/// Longer symbols come before their prefixes.
const SYMBOLS: &[&str] = &[
    "<<=", ">>=", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "+=", "-=", "*=", "/=", "%=",
    "&=", "|=", "^=", "++", "--", "+", "-", "*", "/", "%", "&", "|", "^", "~", "!", "<", ">", "=",
    "?", ":", ";", ",", ".", "(", ")", "[", "]", "{", "}",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Word,
    Number(Literal),
    Symbol,
    /// Stands right after the last token.
    End,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Token<'a> {
    pub(super) kind: Kind,
    pub(super) text: &'a str,
    pub(super) at: usize,
}

/// The tokens of `text`. The last one is [`Kind::End`].
pub(super) fn tokens(text: &str) -> Result<Vec<Token<'_>>, Fault> {
    if text.len() > MAX_TEXT {
        let message = format!("it has {} bytes, and the limit is {MAX_TEXT}", text.len());
        return Err(Fault::new(MAX_TEXT, message));
    }
    let mut tokens: Vec<Token> = Vec::new();
    let mut at = skip_blanks(text, 0)?;
    while at < text.len() {
        let (kind, text_of_token) = token(&text[at..]).map_err(|why| Fault::new(at, why))?;
        tokens.push(Token { kind, text: text_of_token, at });
        at = skip_blanks(text, at + text_of_token.len())?;
    }
    let end = tokens.last().map_or(0, |last| last.at + last.text.len());
    tokens.push(Token { kind: Kind::End, text: "", at: end });
    Ok(tokens)
}

fn skip_blanks(text: &str, mut at: usize) -> Result<usize, Fault> {
    loop {
        let rest = text[at..].trim_start_matches([' ', '\t', '\n', '\r', '\x0b', '\x0c']);
        at = text.len() - rest.len();
        if rest.starts_with("//") {
            at += rest.find('\n').unwrap_or(rest.len());
        } else if let Some(comment) = rest.strip_prefix("/*") {
            let unclosed = || Fault::new(at, "this comment has no `*/`");
            at += comment.find("*/").ok_or_else(unclosed)? + "/**/".len();
        } else {
            return Ok(at);
        }
    }
}

fn token(rest: &str) -> Result<(Kind, &str), String> {
    let in_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    if rest.strip_prefix('.').unwrap_or(rest).starts_with(|c: char| c.is_ascii_digit()) {
        let mut previous = ' ';
        let past_number = |c: char| {
            let signs_exponent = matches!((previous, c), ('e' | 'E', '+' | '-'));
            previous = c;
            !(in_word(c) || c == '.' || signs_exponent)
        };
        let text = &rest[..rest.find(past_number).unwrap_or(rest.len())];
        Ok((Kind::Number(number(text)?), text))
    } else if rest.starts_with(in_word) {
        Ok((Kind::Word, &rest[..rest.find(|c| !in_word(c)).unwrap_or(rest.len())]))
    } else if let Some(symbol) = SYMBOLS.iter().find(|&symbol| rest.starts_with(symbol)) {
        Ok((Kind::Symbol, symbol))
    } else {
        Err(format!("the language has no use for {:?}", rest.chars().next().unwrap_or_default()))
    }
}

fn number(text: &str) -> Result<Literal, String> {
    let malformed = || format!("{} is not a number", quote(text));
    let hex = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"));
    if hex.is_none() && text.contains(['.', 'e', 'E']) {
        let digits = text.strip_suffix(['f', 'F']).unwrap_or(text);
        // Each width is parsed apart: rounding through f64 could miss the nearest f32.
        let (Ok(single), Ok(double)) = (digits.parse(), digits.parse()) else {
            return Err(malformed());
        };
        let suffixed = digits.len() < text.len();
        return Ok(if suffixed { Literal::Float(single) } else { Literal::Real(single, double) });
    }
    let radix = match hex {
        Some(_) => 16,
        None if text.starts_with('0') => 8,
        None => 10,
    };
    let body = hex.unwrap_or(text);
    let (digits, suffix) =
        body.split_at(body.find(|c: char| !c.is_digit(radix)).unwrap_or(body.len()));
    if digits.is_empty() || !matches!(suffix, "" | "l" | "L" | "ll" | "LL") {
        return Err(malformed());
    }
    let value = i64::from_str_radix(digits, radix)
        .map_err(|_| format!("{} is too large for a long", quote(text)))?;
    Ok(match (i32::try_from(value), u32::try_from(value)) {
        (Ok(value), _) if suffix.is_empty() => Literal::Int(value),
        (_, Ok(value)) if suffix.is_empty() && radix != 10 => Literal::UnsignedInt(value),
        _ => Literal::Long(value),
    })
}
