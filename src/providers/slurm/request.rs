//! What the settings ask of an allocation.

use crate::config::Settings;
use crate::failure::{Result, bail};
use crate::provider_api::Shape;
use crate::text::visible;

pub const ARGS: &str = "slurm_args";
pub const IMAGE: &str = "slurm_image";
const TIME: &str = "slurm_time";

const OPTIONS: [(&str, &str); 4] = [
    ("slurm_partition", "--partition"),
    ("slurm_account", "--account"),
    (TIME, "--time"),
    ("slurm_gres", "--gres"),
];

/// With these there would be no job, several, one that we cannot find, or one with variables that nobody judged.
const REFUSED: [&str; 12] = [
    "array",
    "chdir",
    "clusters",
    "export",
    "export-file",
    "get-user-env",
    "job-name",
    "quiet",
    "requeue",
    "test-only",
    "wait",
    "wrap",
];
const REFUSED_LETTERS: [char; 5] = ['a', 'D', 'J', 'M', 'W'];

pub struct Request {
    /// For `sbatch`.
    pub options: Vec<String>,
    /// Empty for none.
    pub image: String,
    pub shape: Shape,
}

impl Request {
    pub fn read(settings: &Settings) -> Result<Self> {
        let (mut options, mut shape) = (settings.list(ARGS)?, Shape::new());
        options.iter().try_for_each(|option| check_option(option))?;
        shape.extend((!options.is_empty()).then(|| (ARGS.into(), options.join(" "))));
        for (key, option) in OPTIONS {
            let Some(value) = settings.text(key)? else { continue };
            if key == TIME && !is_time(&value) {
                bail!(
                    NeedsSetup,
                    "{TIME} is `{}`. Write minutes, HOURS:MM:SS or DAYS-HOURS, such as 90 or 4:00:00.",
                    visible(&value)
                );
            }
            options.push(format!("{option}={value}"));
            shape.insert(key.into(), value);
        }
        let image = settings.text(IMAGE)?.unwrap_or_default();
        if !image.is_empty() {
            check_image(&image)?;
            shape.insert(IMAGE.into(), image.clone());
        }
        if let Some((key, _)) = shape.iter().find(|(_, value)| value.contains('\0')) {
            bail!(NeedsSetup, "{key} holds a NUL byte. Correct it.");
        }
        Ok(Self { options, image, shape })
    }
}

fn check_option(option: &str) -> Result<()> {
    let shown = visible(option);
    let is_refused = match (option.strip_prefix("--"), option.strip_prefix('-')) {
        // sbatch takes any unambiguous start of a name.
        (Some(long), _) => {
            let name = long.split(['=', ' ']).next().unwrap_or_default();
            REFUSED.iter().any(|refused| refused.starts_with(name))
        }
        (None, Some(short)) if !short.is_empty() => short.starts_with(REFUSED_LETTERS),
        _ => bail!(NeedsSetup, "{ARGS} has `{shown}`. Write each option as one item, such as --mem=8G."),
    };
    if is_refused {
        bail!(NeedsSetup, "{ARGS} has `{shown}`, which a sandbox's job cannot take. Remove it.");
    }
    Ok(())
}

fn check_image(image: &str) -> Result<()> {
    let is_reference = image
        .split_once("://")
        .is_some_and(|(scheme, _)| scheme.starts_with(|first: char| first.is_ascii_alphabetic()));
    if is_reference || image.starts_with('/') || image.starts_with("~/") {
        return Ok(());
    }
    let image = visible(image);
    bail!(
        NeedsSetup,
        "{IMAGE} is `{image}`. Give a full path on the cluster, or a reference such as docker://{image}."
    );
}

fn is_time(text: &str) -> bool {
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    ["infinite", "unlimited"].contains(&text.to_lowercase().as_str())
        || (is_number(days) && clock.split(':').count() <= 3 && clock.split(':').all(is_number))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_that_would_break_the_job_are_refused() {
        for option in
            ["--mem=8G", "-c4", "--exclusive", "--wait-all-nodes=1", "--comment=a b", "--constraint=x"]
        {
            assert_eq!(check_option(option), Ok(()), "{option}");
        }
        for option in ["8G", "", "-", "--", ":", "--export=ALL", "--arr=1-9", "-a1-9", "--wrap=x", "-Jmine"] {
            assert!(check_option(option).is_err(), "{option}");
        }
    }

    #[test]
    fn times_are_slurms() {
        assert!(["90", "4:00:00", "2-12", "1-00:30:00", "UNLIMITED"].into_iter().all(is_time));
        assert!(!["2h", "-5", "1:2:3:4", "1:", "1-2-3"].into_iter().any(is_time));
    }
}
