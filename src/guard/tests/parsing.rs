//! The parser against bash, and the limits on size, depth and work.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use super::*;
use crate::guard::Verdict::{Allow, Block};
use crate::guard::parser::{MOST_BYTES, MOST_LEVELS, parse};

fn bash_accepts(text: &str) -> bool {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let mut bash = Command::new("bash");
    bash.args(["-O", "extglob", "-n"]).arg(file.path()).env_remove("BASH_ENV").stdin(Stdio::null());
    bash.output().unwrap().status.success()
}

fn system_scripts() -> Vec<(PathBuf, String)> {
    let folders =
        ["/usr/bin", "/usr/sbin", "/etc/init.d", "/etc/profile.d", "/usr/lib/git-core", "/var/lib/dpkg/info"];
    let files = folders.into_iter().flat_map(std::fs::read_dir).flatten().flatten();
    let small =
        files.filter(|file| file.metadata().is_ok_and(|about| about.is_file() && about.len() < 100_000));
    let texts = small.filter_map(|file| Some((file.path(), std::fs::read_to_string(file.path()).ok()?)));
    let is_shell = |line: &str| {
        line.starts_with("#!") && line.split([' ', '/']).any(|word| word == "sh" || word == "bash")
    };
    texts.filter(|(_, text)| text.lines().next().is_some_and(is_shell)).collect()
}

#[test]
fn the_parser_agrees_with_bash_on_the_systems_scripts() {
    let scripts = system_scripts();
    assert!(!scripts.is_empty());
    let differs = |(_, text): &&(PathBuf, String)| parse(text, 0).1.is_none() != bash_accepts(text);
    let different: Vec<_> =
        scripts.iter().filter(differs).map(|(path, text)| (path, parse(text, 0).1)).collect();
    assert_eq!(different, [], "of {} scripts", scripts.len());
}

#[test]
fn the_parser_agrees_with_bash_on_odd_text() {
    let valid = [
        "echo 99999999999>f",
        "a=(1 '2'\n3) b+=x",
        "f() ( : )",
        "for x do :; done",
        "echo $(( (1) )) $( (ls) )",
        "echo \"${a:-\"}\"}\"",
        "! time ls",
    ];
    let invalid = [
        "ls |",
        "ls &&",
        "( )",
        "{ ls }",
        "if a; then fi",
        "ls;;",
        "; ls",
        "echo (a)",
        "ls >",
        "f() ls",
        "echo ${a",
        "echo `a",
        "done",
    ];
    for (texts, is_valid) in [(&valid[..], true), (&invalid[..], false)] {
        for text in texts {
            assert_eq!((parse(text, 0).1.is_none(), bash_accepts(text)), (is_valid, is_valid), "{text}");
        }
    }
}

#[test]
fn commands_are_found_where_other_parsers_miss_them() {
    for command in [
        "re\\\nboot",
        "echo a\\\n#; reboot",
        "echo a\r#; reboot",
        "ls\n\\reboot",
        "cat <<E\n`reboot`\nE",
        "cat <<E\nE\\\n\nreboot",
        "cat <<-E\n\tE\nreboot",
        "cat <<A <<B\nA\n$(reboot)\nB",
        "echo \"$\\\n(reboot)\"",
        "echo `echo \\`reboot\\``",
        "echo ${a:-`reboot`}",
        "echo ${a[$(reboot)]}",
        "( ( reboot ) )",
        "((reboot) )",
        "echo $(( $(reboot) ))",
        "echo $(case a in a) reboot;; esac)",
        "[[ a == $(reboot) ]]",
        "a=(x $(reboot))",
        "coproc a { reboot; }",
        "reboot\n)",
    ] {
        assert_eq!(judge(command).verdict, Block, "{command:?}");
    }
}

/// A thread of the daemon has this much stack.
fn on_small_stack(command: String) -> Judgement {
    std::thread::Builder::new().stack_size(2 << 20).spawn(move || judge(&command)).unwrap().join().unwrap()
}

#[test]
fn nesting_is_followed_to_the_limit_and_refused_past_it() {
    let nestings = [
        ("( ", " )"),
        ("{ ", "; }"),
        ("echo \"$(", ")\""),
        ("cat <(", ")"),
        ("if a; then ", "; fi"),
        ("for a in b; do ", "; done"),
        ("while a; do ", "; done"),
        ("case a in a) ", ";; esac"),
        ("env ", ""),
        ("eval ", ""),
        ("xargs ", ""),
    ];
    for (open, close) in nestings {
        let nested =
            |levels: usize| on_small_stack(format!("{}reboot{}", open.repeat(levels), close.repeat(levels)));
        assert_eq!(nested(MOST_LEVELS).rules(), ["power"], "{open}");
        for levels in [MOST_LEVELS + 1, 300] {
            assert!(nested(levels).findings[0].reason.contains("100 levels"), "{open}");
        }
    }
    for open in ["(", "$(", "${a:-", "$((", "a=(", "f() { ", "\"${a:-$("] {
        assert_eq!(on_small_stack(open.repeat(20_000)).rules(), ["too-large"], "{open}");
    }
    let calls: String =
        (0..500).map(|level| format!("f{level}() {{ echo \"$(f{})\"; }}\n", level + 1)).collect();
    assert_eq!(on_small_stack(calls + "f0").rules(), ["too-large"]);
    assert_eq!(on_small_stack(format!("python3 -c '{}'", "f([".repeat(20_000))).rules(), ["too-large"]);
}

#[test]
fn text_past_the_size_limit_is_refused() {
    let comment = |bytes: usize| judge(&"#".repeat(bytes));
    assert_eq!(comment(MOST_BYTES).verdict, Allow);
    assert_eq!(comment(MOST_BYTES + 1).verdict, Block);
    assert!(comment(MOST_BYTES + 1).findings[0].reason.contains("4 MiB"));
}

#[test]
fn a_long_plain_script_is_followed_to_its_end() {
    let script = "echo 'one more line of the report, with its figures' >> report.txt\n".repeat(3000);
    assert_eq!(judge(&(script + "rm -r a")).rules(), ["recursive-delete"]);
}

#[test]
fn text_that_would_take_exponential_work_cannot_hide_a_block() {
    let calls: String = (0..40).map(|level| format!("f{level}() {{ f{0}; f{0}; }}\n", level + 1)).collect();
    let loops = format!("{}ls{}", "for a in 1 2 3; do ".repeat(40), "; done".repeat(40));
    for command in [
        calls + "f0",
        loops,
        format!("echo {}", "{a,b}".repeat(60)),
        format!("a=x; {}", "a=$a$a; ".repeat(60)),
    ] {
        let off = crate::guard::PolicySettings { off: true, ..Default::default() };
        assert_ne!(judge(&command).verdict, Allow);
        let judgement = judge_with(off, &host(), &format!("{command}\nreboot"));
        assert_eq!(judgement.verdict, Block, "{command}");
    }
}
