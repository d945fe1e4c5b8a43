//! Respells a pattern in RE2's syntax for the regex crates, where the two differ.
//!
//! RE2's `\d`, `\s`, `\w` and `\b` are ASCII. It quotes with `\Q..\E`, has no nested classes and no operators on classes,
//! and takes a brace that starts no count for itself.

use std::fmt::Write;

/// The respelt pattern. What RE2 refuses is passed on as it is.
pub fn respell(pattern: &str) -> String {
    let mut speller = Speller { rest: pattern, out: String::new() };
    while let Some(character) = speller.take() {
        match character {
            '\\' if speller.eat("Q") => speller.quoted(),
            '\\' => _ = speller.escape(false),
            '[' => speller.class(),
            '{' if !starts_count(speller.rest) => speller.literal('{'),
            other => speller.out.push(other),
        }
    }
    speller.out
}

/// Whether `n}`, `n,}` or `n,m}` comes first.
fn starts_count(rest: &str) -> bool {
    let after_digits = |text| str::trim_start_matches(text, |character: char| character.is_ascii_digit());
    let after = after_digits(rest);
    after.len() < rest.len() && after.strip_prefix(',').map_or(after, after_digits).starts_with('}')
}

struct Speller<'a> {
    rest: &'a str,
    out: String,
}

impl Speller<'_> {
    fn take(&mut self) -> Option<char> {
        let character = self.rest.chars().next()?;
        self.rest = &self.rest[character.len_utf8()..];
        Some(character)
    }

    fn eat(&mut self, start: &str) -> bool {
        self.rest.strip_prefix(start).map(|rest| self.rest = rest).is_some()
    }

    /// Copies all up to and with `end`.
    fn copy_through(&mut self, end: &str) {
        let (copied, rest) = self.rest.split_at(self.rest.find(end).map_or(self.rest.len(), |at| at + end.len()));
        self.out += copied;
        self.rest = rest;
    }

    fn literal(&mut self, character: char) {
        _ = write!(self.out, "\\x{{{:x}}}", u32::from(character));
    }

    fn quoted(&mut self) {
        while !self.eat("\\E")
            && let Some(character) = self.take()
        {
            self.literal(character);
        }
    }

    /// What follows a backslash. It tells whether that is one character.
    fn escape(&mut self, is_in_class: bool) -> bool {
        let Some(character) = self.take() else {
            self.out.push('\\');
            return false;
        };
        let spelling = match character {
            'd' => "[0-9]",
            'D' => "[^0-9]",
            's' => r"[\t\n\f\r ]",
            'S' => r"[^\t\n\f\r ]",
            'w' => "[0-9A-Za-z_]",
            'W' => "[^0-9A-Za-z_]",
            'b' if !is_in_class => r"(?-u:\b)",
            'B' if !is_in_class => r"(?-u:\B)",
            'C' if !is_in_class => "(?s-u:.)",
            'p' | 'P' => {
                self.property(character == 'P');
                return false;
            }
            other => {
                self.character_escape(other);
                return true;
            }
        };
        self.out += spelling;
        false
    }

    fn property(&mut self, is_negated: bool) {
        let is_braced = self.eat("{");
        let is_negated = is_negated != (is_braced && self.eat("^"));
        self.out += if is_negated { "\\P" } else { "\\p" };
        if is_braced {
            self.out.push('{');
            self.copy_through("}");
        } else if let Some(letter) = self.take() {
            self.out.push(letter);
        }
    }

    fn character_escape(&mut self, first: char) {
        let digit = |rest: &str| rest.chars().next()?.to_digit(8);
        match first.to_digit(8) {
            // A lone digit other than 0 would be a back reference.
            Some(mut code) if code == 0 || digit(self.rest).is_some() => {
                for _ in 0..2 {
                    let Some(next) = digit(self.rest) else { break };
                    code = 8 * code + next;
                    self.take();
                }
                self.literal(char::from_u32(code).unwrap_or_default());
            }
            _ if first.is_ascii() && !first.is_ascii_alphanumeric() => self.literal(first),
            _ => {
                self.out.extend(['\\', first]);
                if first == 'x' && self.rest.starts_with('{') {
                    self.copy_through("}");
                } else if first == 'x' {
                    let digits = [self.take(), self.take()];
                    self.out.extend(digits.iter().flatten());
                }
            }
        }
    }

    /// One member of a class, or one end of a range. It tells whether that is one character.
    fn member(&mut self) -> bool {
        match self.take() {
            Some('\\') => self.escape(true),
            Some(character) => {
                self.literal(character);
                true
            }
            None => false,
        }
    }

    /// What follows an opening bracket.
    fn class(&mut self) {
        const LONGEST_NAME: usize = "^xdigit:]".len();
        let opening = if self.eat("^") { "[^" } else { "[" };
        self.out += opening;
        while !self.rest.is_empty() {
            let name = self.rest.strip_prefix("[:").map(|name| &name.as_bytes()[..name.len().min(LONGEST_NAME)]);
            if name.is_some_and(|name| name.windows(2).any(|end| end == b":]")) {
                self.copy_through(":]");
            } else if self.member() && !self.rest.starts_with("-]") && self.eat("-") {
                self.out.push('-');
                self.member();
            }
            if self.eat("]") {
                self.out.push(']');
                return;
            }
        }
    }
}
