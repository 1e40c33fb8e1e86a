//! Puts the tokens in postfix order, so that nothing after it has a tree to walk.
//!
//! Chains of binary operators, of `else if` and of `?:` are loops here, and cost no depth.

use super::MAX_NESTING;
use super::constants::Literal;
use super::diagnostic::{Fault, quote};
use super::lexer::{Kind, Token};

/// One step of a stack machine.
#[derive(Clone, Copy, Debug)]
pub(super) enum Step<'a> {
    Literal(Literal),
    Name(&'a str),
    /// Replaces an axis with the position along it.
    Coordinate,
    Prefix(&'a str),
    Infix(&'a str),
    Cast(&'a str),
    /// A function and the number of its arguments.
    Call(&'a str, usize),
    /// Stores the top value in a variable, and leaves what was stored.
    Assign(&'a str),
    Discard,
    Declare {
        name: &'a str,
        type_name: &'a str,
    },
    OpenScope,
    CloseScope,
    /// Takes a condition. The steps up to the matching `Else` count only where it holds.
    Then,
    Else,
    EndIf,
    /// Ends a branch as `EndIf` does, and picks one of the values that its two sides left.
    Choose,
}

/// A step, and the byte of the text that its faults point to.
pub(super) type Located<'a> = (Step<'a>, usize);

type Parsed = Result<(), Fault>;

/// The binary operators, from the loosest to the tightest.
const PRECEDENCE: &[&[&str]] = &[
    &["||"],
    &["&&"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!="],
    &["<", "<=", ">", ">="],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "%"],
];
const ASSIGNMENTS: &[&str] = &["=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>="];

fn is_type(word: &str) -> bool {
    matches!(word, "dtype" | "float" | "double" | "int" | "long" | "bool")
        || word.starts_with("typeof_")
}

/// What to say about a token of C that the language leaves out.
fn left_out(text: &str) -> Option<&'static str> {
    Some(match text {
        "for" | "while" | "do" | "break" | "continue" | "goto" => "a program has no loops or jumps",
        "return" => "a program gives its results by setting y0, y1 and so on",
        "switch" | "case" | "default" => "use `if` and `else`",
        "++" | "--" => "use `+= 1` or `-= 1`",
        "unsigned" | "signed" | "char" | "short" | "void" | "struct" => {
            "the types are dtype, typeof_xN, typeof_yN, typeof_wN, float, double, int, long and bool"
        }
        _ => return None,
    })
}

fn is_name(token: Token) -> bool {
    let reserved = matches!(token.text, "if" | "else" | "const") || is_type(token.text);
    token.kind == Kind::Word && !reserved && left_out(token.text).is_none()
}

/// The steps of a program. The last one closes its scope, at the end of the text.
pub(super) fn parse<'a>(tokens: &[Token<'a>]) -> Result<Vec<Located<'a>>, Fault> {
    let mut parser = Parser { tokens, next: 0, depth: 0, steps: vec![(Step::OpenScope, 0)] };
    while parser.peek(0).kind != Kind::End {
        parser.item()?;
    }
    parser.emit(Step::CloseScope, parser.peek(0));
    Ok(parser.steps)
}

struct Parser<'t, 'a> {
    tokens: &'t [Token<'a>],
    next: usize,
    depth: usize,
    steps: Vec<Located<'a>>,
}

impl<'a> Parser<'_, 'a> {
    fn peek(&self, ahead: usize) -> Token<'a> {
        self.tokens[(self.next + ahead).min(self.tokens.len() - 1)]
    }

    fn take(&mut self) -> Token<'a> {
        let token = self.peek(0);
        self.next += 1;
        token
    }

    fn accept(&mut self, text: &str) -> bool {
        let found = self.peek(0).text == text;
        self.next += usize::from(found);
        found
    }

    fn expect(&mut self, text: &str) -> Parsed {
        if self.accept(text) { Ok(()) } else { Err(self.unexpected(&quote(text))) }
    }

    fn unexpected(&self, wanted: &str) -> Fault {
        let found = self.peek(0);
        let message = match (found.kind, left_out(found.text)) {
            (Kind::End, _) => format!("expected {wanted}, but the text ends"),
            (_, Some(remedy)) => format!("`{}` is not in the language: {remedy}", found.text),
            _ => format!("expected {wanted}, but found {}", quote(found.text)),
        };
        Fault::new(found.at, message)
    }

    fn emit(&mut self, step: Step<'a>, token: Token) {
        self.steps.push((step, token.at));
    }

    /// Every cycle of calls in this parser passes through here.
    fn nested(&mut self, parse: fn(&mut Self) -> Parsed) -> Parsed {
        if self.depth == MAX_NESTING {
            let message = format!("the nesting is deeper than the limit of {MAX_NESTING}");
            return Err(Fault::new(self.peek(0).at, message));
        }
        self.depth += 1;
        parse(self)?;
        self.depth -= 1;
        Ok(())
    }

    /// A declaration or a statement.
    fn item(&mut self) -> Parsed {
        if self.accept("const") || is_type(self.peek(0).text) && self.peek(1).text != "(" {
            self.declaration()
        } else {
            self.statement()
        }
    }

    fn declaration(&mut self) -> Parsed {
        if !is_type(self.peek(0).text) {
            return Err(self.unexpected("a type"));
        }
        let type_name = self.take().text;
        loop {
            if !is_name(self.peek(0)) {
                return Err(self.unexpected("a name for the local"));
            }
            let name = self.take();
            self.emit(Step::Declare { name: name.text, type_name }, name);
            if self.accept("=") {
                self.expression()?;
                self.emit(Step::Assign(name.text), name);
                self.emit(Step::Discard, name);
            }
            if !self.accept(",") {
                return self.expect(";");
            }
        }
    }

    fn statement(&mut self) -> Parsed {
        let first = self.peek(0);
        match first.text {
            ";" => self.expect(";"),
            "{" => self.block(),
            "if" => self.conditional(),
            _ => {
                self.expression()?;
                self.emit(Step::Discard, first);
                self.expect(";")
            }
        }
    }

    fn block(&mut self) -> Parsed {
        let brace = self.take();
        self.emit(Step::OpenScope, brace);
        while !self.accept("}") {
            if self.peek(0).kind == Kind::End {
                return Err(Fault::new(brace.at, "this `{` has no `}`"));
            }
            self.nested(Self::item)?;
        }
        self.emit(Step::CloseScope, brace);
        Ok(())
    }

    fn conditional(&mut self) -> Parsed {
        let mut arms = Vec::new();
        loop {
            let keyword = self.take();
            self.bracketed("(", ")")?;
            self.emit(Step::Then, keyword);
            self.nested(Self::statement)?;
            self.emit(Step::Else, keyword);
            arms.push((Step::EndIf, keyword.at));
            if !self.accept("else") {
                break;
            }
            if self.peek(0).text != "if" {
                self.nested(Self::statement)?;
                break;
            }
        }
        self.steps.extend(arms.into_iter().rev());
        Ok(())
    }

    fn bracketed(&mut self, open: &str, close: &str) -> Parsed {
        self.expect(open)?;
        self.nested(Self::expression)?;
        self.expect(close)
    }

    /// Any assignments, and then a chain of `?:`. All of them group from the right.
    fn expression(&mut self) -> Parsed {
        let mut endings = Vec::new();
        while is_name(self.peek(0)) && ASSIGNMENTS.contains(&self.peek(1).text) {
            let (name, operator) = (self.take(), self.take());
            endings.push((Step::Assign(name.text), name.at));
            if operator.text != "=" {
                self.emit(Step::Name(name.text), name);
                endings.push((Step::Infix(operator.text.trim_end_matches('=')), operator.at));
            }
        }
        self.binary()?;
        while self.peek(0).text == "?" {
            let mark = self.peek(0);
            self.emit(Step::Then, mark);
            self.bracketed("?", ":")?;
            self.emit(Step::Else, mark);
            endings.push((Step::Choose, mark.at));
            self.binary()?;
        }
        if ASSIGNMENTS.contains(&self.peek(0).text) {
            return Err(Fault::new(self.peek(0).at, "only a variable can be assigned to"));
        }
        self.steps.extend(endings.into_iter().rev());
        Ok(())
    }

    /// `a && b` becomes `a ? (bool)b : false`, and `a || b` becomes `a ? true : (bool)b`.
    fn binary(&mut self) -> Parsed {
        let mut waiting: Vec<(usize, Token)> = Vec::new();
        loop {
            self.operand()?;
            let next = self.peek(0);
            let level = PRECEDENCE.iter().position(|level| level.contains(&next.text));
            while let Some((_, operator)) = waiting.pop_if(|(earlier, _)| Some(*earlier) >= level) {
                let falsehood = Step::Literal(Literal::Bool(false));
                match operator.text {
                    "&&" => self.emit_all(&[TRUTH, Step::Else, falsehood, Step::Choose], operator),
                    "||" => self.emit_all(&[TRUTH, Step::Choose], operator),
                    symbol => self.emit(Step::Infix(symbol), operator),
                }
            }
            let Some(level) = level else { return Ok(()) };
            waiting.push((level, self.take()));
            match next.text {
                "&&" => self.emit(Step::Then, next),
                "||" => self
                    .emit_all(&[Step::Then, Step::Literal(Literal::Bool(true)), Step::Else], next),
                _ => {}
            }
        }
    }

    fn emit_all(&mut self, steps: &[Step<'a>], token: Token) {
        self.steps.extend(steps.iter().map(|&step| (step, token.at)));
    }

    fn operand(&mut self) -> Parsed {
        let (first, second) = (self.peek(0), self.peek(1));
        let step = match (first.kind, first.text) {
            (Kind::Number(literal), _) => {
                self.next += 1;
                Step::Literal(literal)
            }
            (_, "-" | "+" | "!" | "~") => {
                self.next += 1;
                self.nested(Self::operand)?;
                Step::Prefix(first.text)
            }
            (_, "(") if is_type(second.text) && self.peek(2).text == ")" => {
                self.next += 3;
                self.nested(Self::operand)?;
                Step::Cast(second.text)
            }
            (_, "(") => return self.bracketed("(", ")"),
            (_, "index") if second.text == "." => {
                self.next += 2;
                self.expect("s")?;
                self.bracketed("[", "]")?;
                Step::Coordinate
            }
            // C++'s form of a cast, which programs for dlprimitives use.
            (_, name) if is_type(name) && second.text == "(" => {
                self.next += 1;
                self.bracketed("(", ")")?;
                Step::Cast(name)
            }
            (_, name) if is_name(first) && second.text == "(" => {
                self.next += 2;
                Step::Call(name, self.arguments()?)
            }
            _ if is_name(first) => Step::Name(self.take().text),
            _ => return Err(self.unexpected("a value")),
        };
        self.emit(step, first);
        Ok(())
    }

    fn arguments(&mut self) -> Result<usize, Fault> {
        let mut count = 0;
        while !self.accept(")") {
            if count > 0 && !self.accept(",") {
                return Err(self.unexpected("`,` or `)`"));
            }
            self.nested(Self::expression)?;
            count += 1;
        }
        Ok(count)
    }
}

const TRUTH: Step = Step::Cast("bool");
