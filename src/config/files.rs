//! Where the files are, and their text. An absent file reads as an empty one.

use std::fs;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::failure::{Failure, Result, failed_to, failure};

pub const YAML: &str = "config.yaml";
pub const DOTENV: &str = ".env";
pub const BOM: char = '\u{feff}';
pub const LARGEST: usize = 1 << 20;

/// An administrator's files, which outrank the user's. It belongs to the machine, not to a caller.
pub static MANAGED: LazyLock<PathBuf> = LazyLock::new(|| {
    std::env::var_os("HERMES_MANAGED_DIR")
        .filter(|path| !path.is_empty())
        .unwrap_or("/etc/hermes".into())
        .into()
});

/// The user's two files, then the administrator's.
pub fn paths(home: &Path) -> [PathBuf; 4] {
    [home.join(YAML), home.join(DOTENV), MANAGED.join(YAML), MANAGED.join(DOTENV)]
}

pub fn read_all(paths: &[PathBuf; 4]) -> Result<[String; 4]> {
    Ok([read(&paths[0])?, read(&paths[1])?, read(&paths[2])?, read(&paths[3])?])
}

pub fn read(path: &Path) -> Result<String> {
    let refuse = |why: &str| failure!("{} {why}", path.display());
    let failed = failed_to("read", path);
    match fs::metadata(path) {
        Ok(metadata) if metadata.is_file() => {}
        // People link a file to /dev/null to have none.
        Ok(_) if path.canonicalize().is_ok_and(|target| target == Path::new("/dev/null")) => {}
        Ok(_) => return Err(refuse("is not a regular file. Move it away.")),
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(failed(error)),
        Err(_) if path.is_symlink() => {
            return Err(refuse(
                "is a link to a file that does not exist. Restore that file, or remove the link.",
            ));
        }
        Err(_) => return Ok(String::new()),
    }
    let mut bytes = Vec::new();
    fs::File::open(path)
        .and_then(|file| file.take(LARGEST as u64 + 1).read_to_end(&mut bytes))
        .map_err(failed)?;
    if bytes.len() > LARGEST {
        return Err(refuse("is larger than 1 MiB. Remove what does not belong in it."));
    }
    if bytes.contains(&0) {
        return Err(refuse("is UTF-16 or binary, not UTF-8. Save it as UTF-8."));
    }
    String::from_utf8(bytes).map_err(|error| {
        let line = line_at(error.as_bytes(), error.utf8_error().valid_up_to());
        refuse(&format!("is not UTF-8 at line {line}. Save it as UTF-8."))
    })
}

pub fn line_at(text: &[u8], offset: usize) -> usize {
    1 + text.iter().take(offset).filter(|byte| **byte == b'\n').count()
}

/// `cause` names the line, and never quotes a value: it could be a secret.
pub fn broken(path: &Path, cause: &str) -> Failure {
    failure!("{} cannot be read: {cause}. Mend it and try again.", path.display())
}
