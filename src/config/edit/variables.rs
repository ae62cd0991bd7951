//! Edits the text of `.env`, writing only what both of Hermes's parsers read alike.

use super::line_break_of;
use crate::config::{dotenv, files};
use crate::text::is_variable_name;

/// Hermes loads `.env` into its own process, where these would choose what code runs.
const REFUSED: &str = "BROWSER EDITOR GIT_EXEC_PATH GIT_SHELL GIT_SSH_COMMAND HERMES_CONFIG HERMES_ENV HERMES_HOME \
    HERMES_PROFILE NODE_OPTIONS NODE_PATH PAGER PATH PYTHONEXECUTABLE PYTHONHOME PYTHONNOUSERSITE PYTHONPATH \
    PYTHONSTARTUP PYTHONUSERBASE SHELL VISUAL";

/// Sets every assignment of `name`, or with `None` removes them all.
pub fn edit(text: &str, name: &str, value: Option<&str>) -> Result<String, String> {
    if !is_variable_name(name) {
        return Err("a variable's name has only letters, digits and `_`".into());
    }
    let is_refused = REFUSED.split(' ').any(|refused| refused == name)
        || name.starts_with("LD_")
        || name.starts_with("DYLD_");
    if is_refused && value.is_some() {
        return Err("that variable decides which programs run, so set it in your shell instead".into());
    }
    let spelled = value.map(written).transpose()?;
    let copies: Vec<_> = dotenv::assignments(text)?.into_iter().filter(|line| line.name == name).collect();
    let mut edited = text.to_owned();
    for copy in copies.iter().rev().filter(|copy| Some(copy.value.as_str()) != value) {
        let touches_comment = text.as_bytes().get(copy.written.end) == Some(&b'#');
        match &spelled {
            Some(spelled) if touches_comment => {
                edited.replace_range(copy.written.clone(), &format!("{spelled} "))
            }
            Some(spelled) => edited.replace_range(copy.written.clone(), spelled),
            None => edited.replace_range(copy.lines.clone(), ""),
        }
    }
    if let Some(spelled) = spelled.filter(|_| copies.is_empty()) {
        let line_break = line_break_of(text);
        let is_unfinished = !text.trim_start_matches(files::BOM).is_empty() && !text.ends_with(['\n', '\r']);
        edited.extend([if is_unfinished { line_break } else { "" }, name, "=", &spelled, line_break]);
    }
    if dotenv::parse(&edited)?.get(name).map(String::as_str) != value {
        return Err("the result would not read back as intended, so edit the file by hand".into());
    }
    Ok(edited)
}

/// `value` as it is spelled after the `=`.
pub fn written(value: &str) -> Result<String, String> {
    let needs_quotes =
        value.contains(|character: char| character.is_whitespace() || "#'\"".contains(character));
    if value.contains(char::is_control) {
        Err("the value must be one line, without control characters".into())
    } else if value.contains("${") {
        Err("Hermes would expand the `${` in the value".into())
    } else if needs_quotes && value.ends_with('\\') {
        Err("Hermes cannot read a quoted value that ends with a backslash".into())
    } else if needs_quotes {
        Ok(format!("\"{}\"", value.replace('\\', r"\\").replace('"', "\\\"")))
    } else {
        Ok(value.into())
    }
}
