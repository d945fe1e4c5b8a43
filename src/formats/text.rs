//! Protobuf's text format. `prost_reflect` parses it, but rejects fields that the schema lacks and recurses without a
//! bound, so a scan first removes those fields and checks the depth.

use std::ops::Range;
use std::sync::LazyLock;

use bytes::Bytes;
use prost::Message;
use prost_reflect::text_format::FormatOptions;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};

use super::schema;
use crate::error::{Error, Result, error};
use crate::limits;

/// The message of the schema that has this name.
fn descriptor(name: &str) -> MessageDescriptor {
    static POOL: LazyLock<DescriptorPool> =
        LazyLock::new(|| DescriptorPool::decode(schema::DESCRIPTORS).expect("build.rs checked the schema"));
    POOL.get_message_by_name(&format!("schema.{name}")).expect("the caller names a message of the schema")
}

/// Which of the `candidates` the text is, by the first field that one of them has.
pub fn identify(text: &[u8], candidates: &[&str]) -> Result<Option<usize>> {
    let candidates: Vec<_> = candidates.iter().map(|name| descriptor(name)).collect();
    let mut scanner = Scanner { text, at: 0, kept: Vec::new() };
    while !scanner.peek()?.is_empty() {
        let name = scanner.name()?;
        if let Some(found) = candidates.iter().position(|message| message.get_field_by_name(name).is_some()) {
            return Ok(Some(found));
        }
        scanner.skip_value()?;
    }
    Ok(None)
}

/// The binary form of a text message. It is parsed one field at a time, because a `DynamicMessage` is large.
pub fn to_binary(text: &[u8], message: &str) -> Result<Bytes> {
    let message = descriptor(message);
    let mut scanner = Scanner { text, at: 0, kept: Vec::new() };
    let mut binary = Vec::new();
    while let token @ Range { start, .. } = scanner.peek()?
        && !token.is_empty()
    {
        scanner.kept.clear();
        scanner.field(&message, 0)?;
        let field = str::from_utf8(&scanner.kept).map_err(|_| scanner.fault(start, "a string is not UTF-8"))?;
        let parsed = DynamicMessage::parse_text_format(message.clone(), field)
            .map_err(|cause| scanner.fault(start, &format!("in the field that starts here, {cause}")))?;
        parsed.encode(&mut binary).map_err(|cause| error!(OutOfMemory, "{cause}"))?;
    }
    Ok(binary.into())
}

/// The text form of a GraphDef, with one block for each node.
pub fn from_graph(mut graph: schema::GraphDef) -> Result<Bytes> {
    let options = FormatOptions::new().pretty(true);
    let print = |message: &str, binary: Bytes| match DynamicMessage::decode(descriptor(message), binary) {
        Ok(message) => Ok(message.to_text_format_with_options(&options)),
        Err(cause) => Err(error!(Format, "{cause}")),
    };
    let mut text = String::new();
    for node in std::mem::take(&mut graph.node) {
        text.extend(["node {\n  ", &print("NodeDef", node)?.replace('\n', "\n  "), "\n}\n"]);
    }
    text.extend([&print("GraphDef", schema::encode(&graph)?)?, "\n"]);
    Ok(text.into())
}

/// Walks over tokens, and copies those of known fields.
struct Scanner<'a> {
    text: &'a [u8],
    at: usize,
    kept: Vec<u8>,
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

    fn keep(&mut self, token: &[u8]) {
        self.kept.extend_from_slice(token);
        self.kept.push(b' ');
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
        let kept = self.kept.len();
        if matches!(self.first(), Some(b'{' | b'<' | b'[')) {
            self.skip_brackets()?
        } else {
            self.scalar()?
        }
        self.kept.truncate(kept);
        self.eat(b",;");
        Ok(())
    }

    /// A word, a sign and a word, or strings side by side.
    fn scalar(&mut self) -> Result<()> {
        loop {
            let span = self.next()?;
            let token = &self.text[span.clone()];
            let quoted = matches!(token, [b'"' | b'\'', ..]);
            if !quoted && !token.first().is_some_and(|&byte| is_word(byte)) {
                return Err(self.unexpected(span, "a value"));
            }
            self.keep(token);
            if token != b"-" && !(quoted && matches!(self.first(), Some(b'"' | b'\''))) {
                return Ok(());
            }
        }
    }

    fn field(&mut self, message: &MessageDescriptor, depth: usize) -> Result<()> {
        let name = self.name()?;
        let Some(field) = message.get_field_by_name(name) else { return self.skip_value() };
        let kind = field.kind();
        let listed = self.eat(b"[");
        // A list is written out as one field for each item.
        while !(listed && self.eat(b"]")) {
            self.keep(name.as_bytes());
            self.keep(b":");
            match kind.as_message() {
                Some(inner) => self.message(inner, depth + 1)?,
                None => self.scalar()?,
            }
            if !listed {
                break;
            }
            if !self.eat(b",") && self.first() != Some(b']') {
                let token = self.peek()?;
                return Err(self.unexpected(token, "\",\" or \"]\""));
            }
        }
        self.eat(b",;");
        Ok(())
    }

    fn message(&mut self, message: &MessageDescriptor, depth: usize) -> Result<()> {
        if depth > limits::TEXT_NESTING {
            let fault = self.fault(self.at, &format!("messages nest past the limit of {}", limits::TEXT_NESTING));
            return Err(error!(Limit, "{fault}"));
        }
        let token = self.next()?;
        let close = match self.text[token.clone()] {
            [b'{'] => b"}",
            [b'<'] => b">",
            _ => return Err(self.unexpected(token, "\"{\"")),
        };
        self.keep(b"{");
        while !self.eat(close) {
            self.field(message, depth)?;
        }
        self.keep(b"}");
        Ok(())
    }
}
