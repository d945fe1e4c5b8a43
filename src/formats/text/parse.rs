//! From text to the binary format. A field that the library does not use is skipped, and one that TensorFlow lacks is an
//! error.

use std::ops::Range;

use bytes::Bytes;

use super::{Descriptor, FieldKind, Message, MessageField, Root, descriptors, scalar, table};
use crate::formats::schema::{Any, encode};
use crate::formats::values::write_length;
use base::error::{Error, Result, choices, error};
use base::limits::Limit;

/// Which of the `roots` the text is, by its first field. If none has that field, the error is the first root's.
pub fn identify(text: &[u8], roots: &[&Root]) -> Result<usize> {
    let mut scanner = TextScanner::new(text);
    let (start, name) = scanner.name()?;
    let found = roots.iter().position(|Root(_, descriptor)| descriptor.fields.iter().any(|&(known, _)| known == name));
    found.ok_or_else(|| scanner.unknown(start, name, roots[0].1))
}

pub fn to_binary(text: &[u8], Root(message, descriptor): &Root) -> Result<Bytes> {
    TextScanner::new(text).fields(message, descriptor, None, 0).map(Bytes::from)
}

/// A bracket that is open inside a field that is being skipped.
#[derive(Clone, Copy)]
enum Open {
    /// A message, with the byte that closes it.
    Message(&'static Descriptor, u8),
    /// A list, with the type of its items if they are messages.
    List(Option<&'static Descriptor>),
}

struct TextScanner<'a> {
    text: &'a [u8],
    at: usize,
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'+' | b'-')
}

impl<'a> TextScanner<'a> {
    fn new(text: &'a [u8]) -> Self {
        Self { text: text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text), at: 0 }
    }

    fn fault(&self, at: usize, what: &str) -> Error {
        let line = 1 + self.text[..at].iter().filter(|&&byte| byte == b'\n').count();
        error!(Format, "line {line}: {what}")
    }

    fn unexpected(&self, token: Range<usize>, wanted: &str) -> Error {
        let found: String = String::from_utf8_lossy(&self.text[token.clone()]).chars().take(40).collect();
        let found = if token.is_empty() { "the end of the file".into() } else { format!("{found:?}") };
        self.fault(token.start, &format!("expected {wanted}, but found {found}"))
    }

    fn unknown(&self, at: usize, name: &str, message: &Descriptor) -> Error {
        let known = choices(message.fields.iter().map(|(known, _)| known));
        self.fault(at, &format!("{} has no field \"{name:.80}\"; it has {known}", message.name))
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

    /// Reads a field's name and its colon, and gives where the name starts too.
    fn name(&mut self) -> Result<(usize, &'a str)> {
        let token = self.next()?;
        let word = str::from_utf8(&self.text[token.clone()]).ok().filter(|word| word.bytes().any(is_word));
        let name = word.filter(|word| word.bytes().all(is_word));
        let name = name.ok_or_else(|| self.unexpected(token.clone(), "a field"))?;
        if !self.eat(b":") && !matches!(self.first(), Some(b'{' | b'<' | b'[')) {
            let token = self.peek()?;
            return Err(self.unexpected(token, &format!("\":\" or \"{{\" after \"{name}\"")));
        }
        Ok((token.start, name))
    }

    /// As [`Self::name`], for a field of `message`, and gives its type too if that is a message.
    fn field_of(&mut self, message: &Descriptor) -> Result<(usize, &'a str, Option<&'static Descriptor>)> {
        let (start, name) = self.name()?;
        match message.fields.iter().find(|&&(known, _)| known == name) {
            Some(&(_, inner)) => Ok((start, name, inner)),
            None => Err(self.unknown(start, name, message)),
        }
    }

    /// Reads the bracket that opens a message, and gives the one that closes it.
    fn open(&mut self) -> Result<u8> {
        let token = self.next()?;
        match self.text[token.clone()] {
            [b'{'] => Ok(b'}'),
            [b'<'] => Ok(b'>'),
            _ => Err(self.unexpected(token, "\"{\"")),
        }
    }

    fn skip_brackets(&mut self) -> Result<()> {
        let mut depth = 0usize;
        loop {
            let token = self.next()?;
            match self.text[token.clone()] {
                [] => return Err(self.unexpected(token, "a closing bracket")),
                [b'{' | b'<' | b'['] => depth += 1,
                [b'}' | b'>' | b']'] if depth <= 1 => return Ok(()),
                [b'}' | b'>' | b']'] => depth -= 1,
                _ => {}
            }
        }
    }

    /// Moves over the value of a field that the library does not use, and checks the names in it. It does not recurse,
    /// because the structures in an object graph nest deeper than the limit on messages.
    fn skip_field(&mut self, inner: Option<&'static Descriptor>) -> Result<()> {
        let mut open = Vec::from_iter(self.skip_or_open(inner)?);
        while let Some(&innermost) = open.last() {
            self.eat(b",;");
            match innermost {
                Open::List(_) if self.eat(b"]") => _ = open.pop(),
                Open::List(item) => open.extend(self.skip_or_open(item)?),
                Open::Message(_, close) if self.eat(&[close]) => _ = open.pop(),
                // An `Any` may spell out a message of any type, after that type's address in brackets.
                Open::Message(message, _) if std::ptr::eq(message, &descriptors::Any) && self.first() == Some(b'[') => {
                    self.skip_brackets()?;
                    self.eat(b":");
                    self.skip_brackets()?;
                }
                Open::Message(message, _) => {
                    let (_, _, inner) = self.field_of(message)?;
                    open.extend(self.skip_or_open(inner)?);
                }
            }
        }
        Ok(())
    }

    /// Moves over a single value, or into a list or a message.
    fn skip_or_open(&mut self, message: Option<&'static Descriptor>) -> Result<Option<Open>> {
        match message {
            _ if self.eat(b"[") => Ok(Some(Open::List(message))),
            Some(message) => Ok(Some(Open::Message(message, self.open()?))),
            None if matches!(self.first(), Some(b'"' | b'\'')) => self.strings().map(|_| None),
            None => self.word().map(|_| None),
        }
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
    fn fields(
        &mut self,
        message: &Message,
        descriptor: &Descriptor,
        close: Option<u8>,
        depth: usize,
    ) -> Result<Vec<u8>> {
        Limit::MessageNesting
            .check(depth, "a message")
            .map_err(|cause| error!(Limit, "{}", self.fault(self.at, cause.message())))?;
        let mut binary = Vec::new();
        let mut seen = 0u64;
        let mut chosen = None;
        while self.first() != close {
            if std::ptr::eq(descriptor, &descriptors::Any) && self.first() == Some(b'[') {
                self.spelt_out(depth, &mut binary)?;
                continue;
            }
            let (start, name, inner) = self.field_of(descriptor)?;
            let Some(field) = message.field(name) else {
                self.skip_field(inner)?;
                self.eat(b",;");
                continue;
            };
            if !field.repeated && seen & (1 << field.number) != 0 {
                return Err(self.fault(start, &format!("\"{name}\" is given twice")));
            }
            seen |= 1 << field.number;
            let rival = if field.in_oneof { chosen.replace(name) } else { None };
            if let Some(other) = rival {
                return Err(self.fault(start, &format!("only one of \"{other}\" and \"{name}\" may be given")));
            }
            if field.repeated && self.eat(b"[") {
                self.list(field, inner, depth, &mut binary)?;
            } else {
                self.value(field, inner, depth, &mut binary)?;
            }
            self.eat(b",;");
        }
        self.next()?;
        Ok(binary)
    }

    /// An `Any` whose message is spelt out after its type's address. Unless that describes an asset, it stays empty.
    fn spelt_out(&mut self, depth: usize, binary: &mut Vec<u8>) -> Result<()> {
        let start = self.at;
        self.skip_brackets()?;
        let address = self.text[start + 1..self.at - 1].trim_ascii();
        self.eat(b":");
        if address.ends_with(b"/tensorflow.AssetFileDef") {
            let close = self.open()?;
            let asset = self.fields(&table::AssetFileDef, &descriptors::AssetFileDef, Some(close), depth + 1)?;
            binary.extend(encode(&Any { type_url: String::from_utf8_lossy(address).into(), value: asset.into() })?);
        } else {
            self.skip_brackets()?;
        }
        self.eat(b",;");
        Ok(())
    }

    fn list(
        &mut self,
        field: &MessageField,
        inner: Option<&Descriptor>,
        depth: usize,
        binary: &mut Vec<u8>,
    ) -> Result<()> {
        while !self.eat(b"]") {
            self.value(field, inner, depth, binary)?;
            if !self.eat(b",") && self.first() != Some(b']') {
                let token = self.peek()?;
                return Err(self.unexpected(token, "\",\" or \"]\""));
            }
        }
        Ok(())
    }

    fn value(
        &mut self,
        field: &MessageField,
        inner: Option<&Descriptor>,
        depth: usize,
        binary: &mut Vec<u8>,
    ) -> Result<()> {
        write_length(binary, field.number << 3 | field.kind.wire_type());
        let content = match (field.kind, inner) {
            (FieldKind::Bytes, _) => self.strings()?,
            (FieldKind::Message(message), Some(descriptor)) => {
                let close = self.open()?;
                self.fields(message, descriptor, Some(close), depth + 1)?
            }
            (kind, _) => {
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
