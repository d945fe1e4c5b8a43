//! From text to the binary format. Fields that the schema lacks are skipped.

use std::ops::Range;

use bytes::Bytes;

use super::{Field, Kind, Message, scalar};
use crate::formats::values::write_length;
use base::error::{Error, Result, error};
use base::limits::Limit;

/// Which of the `candidates` the text is, by the first field that one of them has.
pub fn identify(text: &[u8], candidates: &[&Message]) -> Result<Option<usize>> {
    let mut scanner = Scanner { text, at: 0 };
    while scanner.first().is_some() {
        let name = scanner.name()?;
        if let Some(found) = candidates.iter().position(|message| message.field(name).is_some()) {
            return Ok(Some(found));
        }
        scanner.skip_value()?;
    }
    Ok(None)
}

pub fn to_binary(text: &[u8], message: &Message) -> Result<Bytes> {
    Scanner { text, at: 0 }.fields(message, None, 0).map(Bytes::from)
}

struct Scanner<'a> {
    text: &'a [u8],
    at: usize,
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'+' | b'-')
}

impl<'a> Scanner<'a> {
    fn fault(&self, at: usize, what: &str) -> Error {
        let line = 1 + self.text[..at].iter().filter(|&&byte| byte == b'\n').count();
        error!(Format, "line {line}: {what}")
    }

    fn unexpected(&self, token: Range<usize>, wanted: &str) -> Error {
        let found: String = String::from_utf8_lossy(&self.text[token.clone()]).chars().take(40).collect();
        let found = if token.is_empty() { "the end of the file".into() } else { format!("{found:?}") };
        self.fault(token.start, &format!("expected {wanted}, but found {found}"))
    }

    /// The length of the run of bytes from the position on that `belongs` accepts.
    fn run(&self, belongs: impl Fn(u8) -> bool) -> usize {
        self.text[self.at..].iter().take_while(|&&byte| belongs(byte)).count()
    }

    /// Moves over space and comments, and gives the first byte of the next token.
    fn first(&mut self) -> Option<u8> {
        loop {
            match *self.text.get(self.at)? {
                b'#' => self.at += self.run(|byte| byte != b'\n' && byte != b'\r'),
                b' ' | b'\t'..=b'\r' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    /// The next token, which is empty at the end of the text.
    fn peek(&mut self) -> Result<Range<usize>> {
        let len = match self.first() {
            None => 0,
            Some(quote @ (b'"' | b'\'')) => {
                let mut len = 1;
                loop {
                    match self.text.get(self.at + len) {
                        None | Some(b'\n') => return Err(self.fault(self.at, "a string has no closing quote")),
                        Some(b'\\') => len += 2,
                        Some(&byte) if byte == quote => break len + 1,
                        Some(_) => len += 1,
                    }
                }
            }
            Some(0x80..) => self.run(|byte| !byte.is_ascii()),
            Some(_) => self.run(is_word).max(1),
        };
        Ok(self.at..self.at + len)
    }

    fn next(&mut self) -> Result<Range<usize>> {
        let token = self.peek()?;
        self.at = token.end;
        Ok(token)
    }

    fn eat(&mut self, any_of: &[u8]) -> bool {
        let found = self.first().is_some_and(|byte| any_of.contains(&byte));
        self.at += usize::from(found);
        found
    }

    /// A field's name and its colon. The name of an extension, which is in brackets, is given as empty.
    fn name(&mut self) -> Result<&'a str> {
        let mut name = "";
        if self.first() == Some(b'[') {
            self.skip_brackets()?;
        } else {
            let token = self.next()?;
            let word = str::from_utf8(&self.text[token.clone()]).ok().filter(|word| word.bytes().any(is_word));
            name = word.filter(|word| word.bytes().all(is_word)).ok_or_else(|| self.unexpected(token, "a field"))?;
        }
        if !self.eat(b":") && !matches!(self.first(), Some(b'{' | b'<' | b'[')) {
            let token = self.peek()?;
            return Err(self.unexpected(token, &format!("\":\" or \"{{\" after \"{name}\"")));
        }
        Ok(name)
    }

    fn skip_brackets(&mut self) -> Result<()> {
        let mut depth = 0usize;
        loop {
            let token = self.next()?;
            match self.text[token.clone()] {
                [] => return Err(self.unexpected(token, "a closing bracket")),
                [b'{' | b'<' | b'['] => depth += 1,
                [b'}' | b'>' | b']'] if depth == 1 => return Ok(()),
                [b'}' | b'>' | b']'] => depth -= 1,
                _ => {}
            }
        }
    }

    fn skip_value(&mut self) -> Result<()> {
        match self.first() {
            Some(b'{' | b'<' | b'[') => self.skip_brackets(),
            Some(b'"' | b'\'') => self.strings().map(drop),
            _ => self.word().map(drop),
        }?;
        self.eat(b",;");
        Ok(())
    }

    /// A word, which a sign may stand apart from, and where it is.
    fn word(&mut self) -> Result<(String, Range<usize>)> {
        let sign = if self.eat(b"-") { "-" } else { "" };
        let token = self.next()?;
        match &self.text[token.clone()] {
            word @ [first, ..] if is_word(*first) => Ok(([sign, &String::from_utf8_lossy(word)].concat(), token)),
            _ => Err(self.unexpected(token, "a value")),
        }
    }

    /// One string, or several side by side.
    fn strings(&mut self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        loop {
            let token = self.next()?;
            let [b'"' | b'\'', inside @ .., _] = &self.text[token.clone()] else {
                return Err(self.unexpected(token, "a string in quotes"));
            };
            scalar::unescape(inside, &mut bytes).ok_or_else(|| self.fault(token.start, "a string has a bad escape"))?;
            if !matches!(self.first(), Some(b'"' | b'\'')) {
                return Ok(bytes);
            }
        }
    }

    /// The fields up to the byte `close`, or to the end of the text.
    fn fields(&mut self, message: &Message, close: Option<u8>, depth: usize) -> Result<Vec<u8>> {
        Limit::MessageNesting
            .check(depth, "a message")
            .map_err(|cause| error!(Limit, "{}", self.fault(self.at, cause.message())))?;
        let (mut binary, mut seen) = (Vec::new(), 0u64);
        while self.first() != close {
            let (start, name) = (self.at, self.name()?);
            let Some(field) = message.field(name) else {
                self.skip_value()?;
                continue;
            };
            if !field.repeated && seen & (1 << field.number) != 0 {
                return Err(self.fault(start, &format!("\"{name}\" is given twice")));
            }
            seen |= 1 << field.number;
            if field.repeated && self.eat(b"[") {
                self.list(field, depth, &mut binary)?;
            } else {
                self.value(field, depth, &mut binary)?;
            }
            self.eat(b",;");
        }
        self.next().map(|_| binary)
    }

    fn list(&mut self, field: &Field, depth: usize, binary: &mut Vec<u8>) -> Result<()> {
        while !self.eat(b"]") {
            self.value(field, depth, binary)?;
            if !self.eat(b",") && self.first() != Some(b']') {
                let token = self.peek()?;
                return Err(self.unexpected(token, "\",\" or \"]\""));
            }
        }
        Ok(())
    }

    fn value(&mut self, field: &Field, depth: usize, binary: &mut Vec<u8>) -> Result<()> {
        write_length(binary, field.number << 3 | field.kind.wire_type());
        let content = match field.kind {
            Kind::Bytes => self.strings()?,
            Kind::Message(inner) => {
                let token = self.next()?;
                let close = match self.text[token.clone()] {
                    [b'{'] => b'}',
                    [b'<'] => b'>',
                    _ => return Err(self.unexpected(token, "\"{\"")),
                };
                self.fields(inner, Some(close), depth + 1)?
            }
            kind => {
                let (word, token) = self.word()?;
                let wrong = || self.unexpected(token, &format!("a value for \"{}\"", field.name));
                return scalar::word(kind, &word, binary).ok_or_else(wrong);
            }
        };
        write_length(binary, content.len());
        binary.extend(content);
        Ok(())
    }
}
