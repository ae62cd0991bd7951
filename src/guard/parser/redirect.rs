//! Redirections, and the bodies of here-documents.

use std::cell::OnceCell;
use std::rc::Rc;

use super::{Parsed, Parser, Problem};
use crate::guard::syntax::{Part, Redirect, RedirectTo, Word, name_length};

/// Longest first, so that none is mistaken for its own beginning.
const OPERATORS: [&str; 12] = ["&>>", "<<<", "<<-", "&>", "<<", "<&", "<>", ">>", ">&", ">|", "<", ">"];

/// A here-document whose body starts on the next line.
pub struct PendingDocument {
    delimiter: String,
    is_quoted: bool,
    strips_tabs: bool,
    body: Rc<OnceCell<Word>>,
}

impl Parser<'_> {
    /// Reads a redirection if one comes next.
    pub(super) fn redirect(&mut self, redirects: &mut Vec<Redirect>) -> Parsed<bool> {
        let start = self.at;
        let Some((descriptor, operator)) = self.redirect_operator() else {
            self.at = start;
            return Ok(false);
        };
        let target = match operator {
            "<<" | "<<-" => self.announce_document(operator == "<<-")?,
            "<<<" => RedirectTo::HereString(self.required_word()?),
            "<" => RedirectTo::Read(self.required_word()?),
            "<&" | ">&" => RedirectTo::Duplicate(self.required_word()?),
            _ => RedirectTo::Write { file: self.required_word()?, appends: operator.ends_with(">>") },
        };
        redirects.push(Redirect { descriptor, target, span: self.span(start) });
        Ok(true)
    }

    fn redirect_operator(&mut self) -> Option<(u32, &'static str)> {
        let start = self.at;
        if self.eat("{") {
            self.at += name_length(self.rest());
            self.eat("}").then_some(())?;
        } else {
            self.take_while(|byte| byte.is_ascii_digit());
        }
        let number = self.since(start);
        let is_operator = match self.peek()? {
            b'<' | b'>' => self.peek_at(1) != Some(b'('),
            byte => byte == b'&' && number.is_empty(),
        };
        is_operator.then_some(())?;
        let operator = OPERATORS.into_iter().find(|operator| self.eat(operator))?;
        let usual = u32::from(!operator.starts_with('<'));
        Some((if number.is_empty() { usual } else { number.parse().unwrap_or(u32::MAX) }, operator))
    }

    fn announce_document(&mut self, strips_tabs: bool) -> Parsed<RedirectTo> {
        self.blanks();
        let start = self.at;
        let word = self.required_word()?;
        let written = self.since(start).replace("\\\n", "");
        let literal = word.iter().map(|part| match part {
            Part::Bare(text) | Part::Quoted(text) => Some(text.as_str()),
            _ => None,
        });
        // A delimiter is never expanded: `<<$END` ends at a line that reads `$END`.
        let delimiter =
            literal.collect::<Option<String>>().unwrap_or_else(|| written.replace(['"', '\'', '\\'], ""));
        let body = Rc::new(OnceCell::new());
        let is_quoted = written.contains(['"', '\'', '\\']);
        self.pending.push(PendingDocument { delimiter, is_quoted, strips_tabs, body: Rc::clone(&body) });
        Ok(RedirectTo::HereDocument { body, strips_tabs })
    }

    pub(super) fn here_documents(&mut self) -> Parsed<()> {
        for document in std::mem::take(&mut self.pending) {
            let start = self.at;
            let end = self.skip_document(&document);
            let (resume, depth) = (self.at, self.depth);
            self.at = start;
            let body = if document.is_quoted {
                vec![Part::Quoted(self.take(end - start).to_owned())]
            } else {
                match self.expandable_until(end) {
                    Err(Problem::Syntax { .. }) => vec![Part::Unreadable],
                    body => body?,
                }
            };
            (self.at, self.depth) = (resume, depth);
            document.body.get_or_init(|| body);
        }
        Ok(())
    }

    /// Moves past the delimiter, and returns where the body ends.
    fn skip_document(&mut self, document: &PendingDocument) -> usize {
        while self.peek().is_some() {
            let start = self.at;
            if document.strips_tabs {
                self.take_while(|byte| byte == b'\t');
            }
            let after = self.rest().strip_prefix(&document.delimiter);
            if self.in_substitution && after.is_some_and(|after| after.starts_with(')')) {
                self.at += document.delimiter.len();
                return start;
            }
            let mut joined = String::new();
            let mut line = self.take_while(|byte| byte != b'\n');
            let is_continued =
                |line: &str| line.bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1;
            while self.eat("\n") && !document.is_quoted && is_continued(line) {
                joined += line.strip_suffix('\\').unwrap_or(line);
                line = self.take_while(|byte| byte != b'\n');
            }
            if document.delimiter.strip_prefix(&joined) == Some(line) {
                return start;
            }
        }
        self.at
    }
}
