//! Words: quoting, parameters and substitutions.

use super::{Parsed, Parser, Problem, ends_word};
use crate::guard::syntax::{List, Parameter, Part, Word, is_assignment, name_length};
use crate::guard::value::unescape;

const OPERATORS: [&str; 17] =
    [":-", ":=", ":+", ":?", "-", "=", "+", "?", "%%", "%", "##", "#", "//", "/", ",,", "^^", "@P"];

fn push_text(word: &mut Word, text: &str, quoted: bool) {
    match (word.last_mut(), quoted) {
        (Some(Part::Quoted(last)), true) | (Some(Part::Bare(last)), false) => last.push_str(text),
        (_, true) => word.push(Part::Quoted(text.to_owned())),
        (_, false) => word.push(Part::Bare(text.to_owned())),
    }
}

fn is_special(byte: u8) -> bool {
    matches!(byte, b'\\' | b'\'' | b'"' | b'$' | b'`')
}

impl<'a> Parser<'a> {
    fn starts_process(&self) -> bool {
        matches!(self.peek(), Some(b'<' | b'>')) && self.peek_at(1) == Some(b'(')
    }

    pub(super) fn starts_word(&self) -> bool {
        self.peek().is_some_and(|byte| !ends_word(byte)) || self.starts_process()
    }

    fn take_character(&mut self) -> &'a str {
        self.take(self.rest().chars().next().map_or(0, char::len_utf8))
    }

    pub(super) fn word(&mut self) -> Parsed<Word> {
        let start = self.at;
        let mut word = Vec::new();
        // Inside an extended glob such as `@(a|b c)`, nothing ends the word.
        let mut open_globs = 0_usize;
        while let Some(byte) = self.peek() {
            let follows =
                |ends: &[char]| matches!(word.last(), Some(Part::Bare(text)) if text.ends_with(ends));
            match byte {
                b'~' if self.at == start
                    || (word.len() == 1
                        && follows(&['='])
                        && name_length(self.since(start)) + 1 == self.at - start) =>
                {
                    self.tilde(&mut word);
                }
                _ if is_special(byte) => self.special(&mut word, false)?,
                _ if self.starts_process() => {
                    let is_fed = self.take(2) == ">(";
                    word.push(Part::Process { list: self.substitution()?, is_fed });
                }
                b'(' if open_globs > 0 || follows(&['@', '!', '+', '*', '?']) => {
                    open_globs += 1;
                    push_text(&mut word, self.take(1), false);
                }
                b'(' if follows(&['=']) && is_assignment(self.since(start)) => {
                    word.push(self.array()?);
                    break;
                }
                _ if ends_word(byte) && open_globs == 0 => break,
                _ => {
                    open_globs -= usize::from(byte == b')');
                    let from = self.at;
                    self.take_character();
                    self.take_while(|next| {
                        !ends_word(next) && !is_special(next) && next != b'~' && !ends_word(byte)
                    });
                    push_text(&mut word, self.since(from), false);
                }
            }
        }
        if open_globs > 0 { self.expected(")") } else { Ok(word) }
    }

    fn tilde(&mut self, word: &mut Word) {
        self.at += 1;
        let name = self.take_while(|byte| byte.is_ascii_alphanumeric() || b"_-+.".contains(&byte));
        if self.peek().is_none_or(|byte| ends_word(byte) || b"/:}".contains(&byte)) {
            word.push(Part::Tilde(name.to_owned()));
        } else {
            push_text(word, &format!("~{name}"), false);
        }
    }

    fn array(&mut self) -> Parsed<Part> {
        self.descend()?;
        self.at += 1;
        let mut items = Vec::new();
        self.newlines()?;
        while self.starts_word() {
            items.push(self.word()?);
            self.newlines()?;
        }
        self.close_parenthesis()?;
        self.depth -= 1;
        Ok(Part::Array(items))
    }

    /// Whatever starts with a backslash, a quote, `$` or a backtick.
    fn special(&mut self, word: &mut Word, quoted: bool) -> Parsed<()> {
        match self.take(1) {
            "\\" if self.eat("\n") => {}
            "\\" if self.peek().is_none() => push_text(word, "\\", true),
            "\\" => push_text(word, self.take_character(), true),
            "'" => {
                let text = self.take_while(|byte| byte != b'\'');
                if !self.eat("'") {
                    return self.expected("a closing '");
                }
                // In "${a:-'$(b)'}" these quotes hide the brace from the parser, but b still runs.
                if quoted && (text.contains("$(") || text.contains('`')) {
                    word.push(Part::Unreadable);
                }
                push_text(word, text, true);
            }
            "\"" => {
                let parts = word.len();
                self.expandable(word, true)?;
                if word.len() == parts {
                    push_text(word, "", true);
                }
                if !self.eat("\"") {
                    return self.expected("a closing \"");
                }
            }
            "$" => self.dollar(word, quoted)?,
            _ => word.push(self.backticks(quoted)?),
        }
        Ok(())
    }

    /// Text in which only `$`, backticks and some backslashes mean anything.
    fn expandable(&mut self, word: &mut Word, ends_at_quote: bool) -> Parsed<()> {
        while let Some(byte) = self.peek() {
            match (byte, self.peek_at(1)) {
                (b'"', _) if ends_at_quote => break,
                (b'\\', Some(b'"')) if ends_at_quote => self.special(word, true)?,
                (b'\\', Some(b'$' | b'`' | b'\\' | b'\n')) | (b'$' | b'`', _) => self.special(word, true)?,
                _ => {
                    let start = self.at;
                    self.take_character();
                    self.take_while(|byte| !is_special(byte));
                    push_text(word, self.since(start), true);
                }
            }
        }
        Ok(())
    }

    pub(super) fn expandable_until(&mut self, end: usize) -> Parsed<Word> {
        self.descend()?;
        let whole = self.text;
        self.text = whole.get(..end).unwrap_or(whole);
        let mut word = Vec::new();
        let outcome = self.expandable(&mut word, false);
        self.text = whole;
        self.depth -= 1;
        outcome.map(|()| word)
    }

    fn dollar(&mut self, word: &mut Word, quoted: bool) -> Parsed<()> {
        while self.eat("\\\n") {}
        let part = match self.peek() {
            Some(b'(') => {
                self.at += 1;
                match self.arithmetic()? {
                    Some(expression) => Part::Arithmetic(expression),
                    None => Part::Substitution { list: self.substitution()?, quoted },
                }
            }
            Some(b'{') => self.braced_parameter(quoted)?,
            Some(b'\'') if !quoted => self.escaped_string()?,
            Some(b'"') if !quoted => return Ok(()),
            _ => match self.parameter_name(false) {
                "" => Part::Quoted("$".to_owned()),
                name => Part::Parameter(plain_parameter(name, quoted)),
            },
        };
        word.push(part);
        Ok(())
    }

    fn parameter_name(&mut self, is_braced: bool) -> &'a str {
        match self.peek() {
            Some(b'0'..=b'9') if is_braced => self.take_while(|byte| byte.is_ascii_digit()),
            Some(b'0'..=b'9' | b'@' | b'*' | b'#' | b'?' | b'-' | b'$' | b'!') => self.take(1),
            _ => self.take(name_length(self.rest())),
        }
    }

    fn escaped_string(&mut self) -> Parsed<Part> {
        self.at += 1;
        let start = self.at;
        loop {
            match self.take_character() {
                "" => return self.expected("a closing '"),
                "\\" => _ = self.take_character(),
                "'" => break,
                _ => {}
            }
        }
        let text = unescape(self.since(start).strip_suffix('\'').unwrap_or_default());
        Ok(Part::Quoted(text.split('\0').next().unwrap_or_default().to_owned()))
    }

    fn braced_parameter(&mut self, quoted: bool) -> Parsed<Part> {
        self.descend()?;
        self.at += 1;
        let mut parameter = self.parameter_head(quoted);
        let argument = &mut parameter.argument;
        // Newer shells run `${ command; }`.
        if parameter.name.is_empty() {
            argument.push(Part::Unreadable);
        }
        loop {
            match self.peek() {
                None => return self.expected("}"),
                Some(b'}') => break,
                Some(b'~') if argument.is_empty() => self.tilde(argument),
                Some(b'$') if self.peek_at(1) == Some(b'\'') => self.special(argument, false)?,
                Some(byte) if is_special(byte) => self.special(argument, quoted)?,
                Some(_) if !quoted && self.starts_process() => {
                    let is_fed = self.take(2) == ">(";
                    argument.push(Part::Process { list: self.substitution()?, is_fed });
                }
                Some(_) => push_text(argument, self.take_character(), quoted),
            }
        }
        self.at += 1;
        self.depth -= 1;
        Ok(Part::Parameter(parameter))
    }

    fn parameter_head(&mut self, quoted: bool) -> Box<Parameter> {
        let has_prefix = self.peek_at(1).is_some_and(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let is_length = has_prefix && self.eat("#");
        let indirect = has_prefix && self.eat("!");
        let mut parameter = plain_parameter(self.parameter_name(true), quoted);
        parameter.indirect = indirect;
        let start = self.at;
        if self.eat("[") {
            let index = self.take_while(|byte| byte.is_ascii_digit() || byte == b'@' || byte == b'*');
            if self.eat("]") {
                parameter.index = Some(index.to_owned());
            } else {
                self.at = start;
            }
        }
        if is_length || self.peek() != Some(b'}') {
            let operator = OPERATORS.into_iter().find(|operator| !is_length && self.eat(operator));
            parameter.operator = operator.unwrap_or(Parameter::OTHER);
        }
        parameter
    }

    /// The commands of `$(…)` or `<(…)`, after the opening parenthesis.
    fn substitution(&mut self) -> Parsed<List> {
        let outer = (std::mem::take(&mut self.pending), std::mem::replace(&mut self.in_substitution, true));
        let list = self.list();
        let unfinished = std::mem::take(&mut self.pending);
        (self.pending, self.in_substitution) = outer;
        self.pending.extend(unfinished);
        let list = list?;
        self.close_parenthesis()?;
        Ok(list)
    }

    fn backticks(&mut self, quoted: bool) -> Parsed<Part> {
        let start = self.at - 1;
        let mut text = String::new();
        loop {
            match (self.take_character(), self.peek()) {
                ("", _) => return self.expected("a closing `"),
                ("`", _) => break,
                ("\\", Some(b'$' | b'`' | b'\\')) => text += self.take(1),
                ("\\", Some(b'"')) if quoted => text += self.take(1),
                (character, _) => text += character,
            }
        }
        let mut inner = Parser::new(&text, self.depth);
        inner.outer_span = Some(self.span(start));
        inner.lookahead = self.lookahead;
        inner.descend()?;
        let mut list = Vec::new();
        let outcome = inner.whole(&mut list);
        self.lookahead = inner.lookahead;
        match outcome {
            // The commands before the error still run. Arithmetic serves to hold them and yield an unknown.
            Err(Problem::Syntax { .. }) => {
                Ok(Part::Arithmetic(vec![Part::Substitution { list, quoted }, Part::Unreadable]))
            }
            outcome => outcome.map(|()| Part::Substitution { list, quoted }),
        }
    }

    /// After one `(`: the expression, if a second follows and the two close together.
    pub(super) fn arithmetic(&mut self) -> Parsed<Option<Word>> {
        if self.peek() != Some(b'(') {
            return Ok(None);
        }
        let (mut offset, mut open, mut quote) = (1, 1_usize, None);
        while open > 0 {
            let Some(byte) = self.peek_at(offset) else { return Ok(None) };
            self.lookahead = self.lookahead.checked_sub(1).ok_or(Problem::TooDeep)?;
            match (byte, quote) {
                (b'\\', None | Some(b'"')) => offset += 1,
                (b'\'' | b'"', None) => quote = Some(byte),
                (b'(', None) => open += 1,
                (b')', None) => open -= 1,
                _ if quote == Some(byte) => quote = None,
                _ => {}
            }
            if open > super::MOST_LEVELS {
                return Err(Problem::TooDeep);
            }
            offset += 1;
        }
        if self.peek_at(offset) != Some(b')') {
            return Ok(None);
        }
        let end = self.at + offset - 1;
        self.at += 1;
        let expression = self.expandable_until(end)?;
        self.at = end + 2;
        Ok(Some(expression))
    }
}

fn plain_parameter(name: &str, quoted: bool) -> Box<Parameter> {
    let name = name.to_owned();
    Box::new(Parameter { name, indirect: false, index: None, operator: "", argument: Vec::new(), quoted })
}
