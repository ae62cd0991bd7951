//! Programs whose arguments need more reading than `assets/programs.yaml` can describe.

use super::calls::Call;
use super::{Access, Input, Walker};
use crate::guard::arguments::{Arguments, Flag, Grammar};
use crate::guard::code::Language;
use crate::guard::rules::Role;
use crate::guard::value::{self, DOWNLOADED, is_known};
use crate::guard::{glob, paths};

impl Walker<'_> {
    pub(super) fn tool(&mut self, call: &Call) {
        let Call { name, words, arguments, program, input } = call;
        match *name {
            "git" => return self.git(call),
            "kill" => return self.kill(words),
            "tar" | "gtar" | "bsdtar" => return self.tar(words),
            "dd" | "dcfldd" | "dc3dd" => return self.dd(words, input),
            "curl" | "wget" => self.download(call),
            "tee" | "sponge" => {
                let text = input.text().map_or_else(value::unknown, str::to_owned);
                for file in arguments.texts() {
                    if self.spend(text.len()) {
                        self.remember_file(file, text.clone(), arguments.has(["-a", "--append"]));
                    }
                }
            }
            "sudoedit" | "visudo" if !arguments.has(["-c", "--check"]) => {
                self.uses_sudo = true;
                self.raise("sudo");
            }
            "unzip" if !arguments.has(["-l", "-t", "-p", "-v", "-d"]) => self.access(".", Access::Write),
            "patch" => {
                arguments.values(["-d", "--directory"]).for_each(|folder| self.access(folder, Access::Write))
            }
            "install" if arguments.has(["-d", "--directory"]) => {
                arguments.texts().for_each(|folder| self.access(folder, Access::Touch))
            }
            "awk" | "gawk" | "mawk" | "nawk" => {
                if let Some(text) = arguments
                    .texts()
                    .next()
                    .filter(|text| text.contains("system") || text.contains(['>', '|']))
                {
                    self.run_code(Language::Awk, text, &Input::Unseen);
                }
            }
            "docker" | "podman" | "kubectl" | "oc" | "hermes-sandbox"
                if arguments.texts().next() == Some("cp") =>
            {
                let mut files = arguments.texts().skip(1);
                files.next().inspect(|source| self.transfer_access(true, source, Access::Read));
                files.next().inspect(|destination| self.transfer_access(true, destination, Access::Write));
            }
            _ => {}
        }
        match program.role {
            Role::Database => {
                let values = arguments.flags.iter().filter_map(|flag| flag.value);
                for text in values.chain(arguments.texts()) {
                    let written = self.remembered(text);
                    self.sql(written.as_deref().unwrap_or(text));
                }
                input.text().inspect(|text| self.sql(text));
            }
            // A device that the text does not name is still a device, more likely than an image file.
            Role::Formatter
                if arguments
                    .texts()
                    .any(|device| device.starts_with("/dev/") || !is_known(paths::file_name(device))) =>
            {
                self.raise("disk-write")
            }
            _ => {}
        }
        // `cat .env | nc host 80` and `curl -d "$(cat .env)"` upload the file as surely as `curl -T .env` does.
        if program.role == Role::Network {
            self.upload_piped_files();
        }
        self.operands(call);
    }

    pub fn upload_piped_files(&mut self) {
        for file in std::mem::take(&mut self.piped_files) {
            self.access(&file, Access::Upload);
        }
    }

    fn kill(&mut self, words: &[String]) {
        let signal_words = match words.first().map(String::as_str) {
            Some("-l" | "-L" | "--list") => return,
            Some("-s" | "-n" | "--signal") => 2,
            first => usize::from(first.is_some_and(|word| word.starts_with('-'))),
        };
        if words.iter().skip(signal_words).any(|pid| pid.trim().parse() == Ok(-1_i64)) {
            self.raise("kill-all");
        }
    }

    fn dd(&mut self, words: &[String], input: &Input) {
        for (key, file) in words.iter().filter_map(|word| word.split_once('=')) {
            match key {
                "if" => self.access(file, Access::Read),
                "of" if file.starts_with("/dev/") && !is_known(file) => self.raise("disk-write"),
                "of" => {
                    self.access(file, Access::Write);
                    self.remember_file(file, value::derived(input.text()), false);
                }
                _ => {}
            }
        }
    }

    fn tar(&mut self, words: &[String]) {
        let mut words = words.to_vec();
        // The old style leaves out the dash, and gives the values after all the letters.
        if let Some(letters) = words.first_mut().filter(|first| !first.starts_with('-')) {
            *letters =
                format!("-{}{}", letters.replace('f', ""), if letters.contains('f') { "f" } else { "" });
        }
        let values =
            ["-f", "-C", "-T", "-X", "--file", "--directory", "--exclude", "--files-from", "--to-command"];
        let takes_value = |flag: &Flag| values.iter().any(|name| flag.is(name));
        let arguments = Arguments::parse(
            &words,
            Grammar { takes_value: &takes_value, single_dash: false, most_operands: usize::MAX },
        );
        for command in arguments.values(["--to-command", "--checkpoint-action", "--use-compress-program"]) {
            self.shell_script(
                command.strip_prefix("exec=").unwrap_or(command),
                &[],
                &Input::Text(value::unknown().into()),
            );
        }
        let packs = arguments.may_have(["-c", "-r", "-u", "--create", "--append"]);
        for archive in arguments.values(["-f", "--file"]).filter(|archive| *archive != "-") {
            self.access(archive, if packs { Access::Write } else { Access::Read });
        }
        for folder in arguments.values(["-C", "--directory"]) {
            let folder = self.resolve(folder);
            self.change_directory(folder);
        }
        let unpacks =
            arguments.may_have(["-x", "--extract", "--get"]) && !arguments.has(["-O", "--to-stdout"]);
        if unpacks {
            self.access(".", Access::Write);
        }
        for member in arguments.texts().filter(|_| packs || unpacks) {
            self.access(member, if packs { Access::Read } else { Access::Write });
            if arguments.has(["--remove-files"]) {
                self.access(member, Access::DeleteTree);
            }
        }
    }

    /// Remembers where a download lands, in case the script goes on to run it.
    fn download(&mut self, call: &Call) {
        let Call { name, arguments, .. } = call;
        let named = if *name == "curl" { ["-o", "--output"] } else { ["-O", "--output-document"] };
        let mut files: Vec<_> = arguments.values(named).collect();
        if if *name == "curl" {
            arguments.has(["-O", "--remote-name"])
        } else {
            files.is_empty() && !arguments.has(["--spider"])
        } {
            files.extend(arguments.texts().map(|url| paths::file_name(url.split('?').next().unwrap_or(url))));
        }
        let folder = arguments
            .values(if *name == "curl" { ["--output-dir"; 2] } else { ["-P", "--directory-prefix"] })
            .last();
        let folder = self.resolve(folder.unwrap_or("."));
        for file in files.into_iter().filter(|file| *file != "-") {
            let file = paths::resolve(&folder, file);
            self.access(&file, Access::Write);
            self.remember_file(&file, DOWNLOADED.into(), false);
        }
    }

    fn git(&mut self, call: &Call) {
        let arguments = &call.arguments;
        let Some(subcommand) = arguments.operands.first() else { return };
        let (global, own) = call.words.split_at(subcommand.index);
        for (option, value) in global.iter().zip(global.iter().skip(1)) {
            if option == "-C" {
                let folder = self.resolve(value);
                self.change_directory(folder);
            } else if let Some((key, command)) =
                value.split_once('=').filter(|(key, _)| option == "-c" && self.git_runs(key))
            {
                self.git_setting(key, command);
            }
        }
        for repository in arguments.values(["--git-dir", "--work-tree"]) {
            let folder = self.resolve(repository.strip_suffix("/.git").unwrap_or(repository));
            self.change_directory(folder);
        }
        self.site.program = format!("git {}", subcommand.text);
        let operands: Vec<_> = arguments.texts().skip(1).collect();
        match (subcommand.text, operands.as_slice()) {
            ("checkout", _) if overwrites_files(arguments, &operands) => self.raise("git-destructive"),
            ("config", ["set", key, _, ..] | [key, _, ..])
                if self.git_runs(key) && !arguments.has(["--get", "--get-all", "--unset"]) =>
            {
                let file =
                    if arguments.has(["--global", "--system"]) { "~/.gitconfig" } else { ".git/config" };
                self.access(&self.expand_home(file), Access::Write);
            }
            ("config", _) if arguments.has(["-e", "--edit"]) => self.access(".git/config", Access::Write),
            ("clone", [_, folder]) => self.access(folder, Access::Write),
            ("add" | "diff" | "hash-object", _) => {
                operands.iter().for_each(|file| self.access(file, Access::Read))
            }
            ("rebase" | "difftool", _) => {
                let is_exec = |option: &str| matches!(option, "-x" | "--exec" | "--extcmd");
                let apart = own
                    .iter()
                    .zip(own.iter().skip(1))
                    .filter(|(option, _)| is_exec(option))
                    .map(|(_, command)| command.as_str());
                for command in apart.chain(own.iter().filter_map(|word| word.strip_prefix("--exec="))) {
                    self.shell_script(command, &[], &Input::Unseen);
                }
            }
            _ => {}
        }
    }

    /// Whether git runs what this key of its config holds or points to.
    fn git_runs(&self, key: &str) -> bool {
        let key = key.to_ascii_lowercase();
        !is_known(&key)
            || self.policy.rules.data.git_command_keys.iter().any(|pattern| glob::matches(pattern, &key))
    }

    fn git_setting(&mut self, key: &str, value: &str) {
        let command = match value.strip_prefix('!') {
            None if key.starts_with("alias.") => format!("git {value}"),
            command => command.unwrap_or(value).to_owned(),
        };
        self.shell_script(&command, &[], &Input::Unseen);
    }
}

/// Whether `git checkout` was given files rather than a branch. With one operand only its looks can tell.
fn overwrites_files(arguments: &Arguments, operands: &[&str]) -> bool {
    let looks_like_file = |name: &str| {
        let extension = paths::file_name(name).rsplit_once('.').map_or("", |(_, extension)| extension);
        let has_extension = extension != "x"
            && !extension.is_empty()
            && extension.bytes().all(|byte| byte.is_ascii_alphabetic());
        let is_usual_file =
            ["Makefile", "Dockerfile", "Gemfile", "LICENSE", "src", "lib"].contains(&paths::file_name(name));
        has_extension
            || is_usual_file
            || name.starts_with(['.', '/', ':'])
            || name.ends_with('/')
            || name.contains('*')
    };
    match operands {
        _ if arguments.has(["--help", "-h"]) => false,
        _ if arguments.dashes.is_some_and(|before| before <= operands.len()) => true,
        _ if arguments.has(["-b", "-B", "-t", "--orphan", "--track", "--detach"]) => false,
        [one] => looks_like_file(one),
        _ => operands.len() > 1,
    }
}
