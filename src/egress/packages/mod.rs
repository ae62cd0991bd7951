//! Where this machine's package managers download from. Nothing that a sandbox can write has a say in that.

mod defaults;
mod settings;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use futures_util::FutureExt;
use futures_util::stream::{FuturesUnordered, StreamExt};
use regex::Regex;
use serde::Deserialize;

pub use self::defaults::Defaults;
use self::defaults::{downloads_of, printed_by};
use self::settings::{SPARSE, addresses_in, destination, settings_in};
use super::requester::Wish;
use crate::config::{Env, expand_tilde};
use crate::helper::files::read_start;
use crate::helper::lookup::find_program;
use crate::helper::walk::expand;
use crate::http::Route;
use crate::provider_api::{Destination, Reach};
use crate::state::is_outside;

const LARGEST_FILE: u64 = 1 << 20;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Manager {
    program: String,
    variables: String,
    files: String,
    keys: String,
    replacing: String,
    default: String,
}

struct Known {
    manager: Manager,
    keys: Option<Regex>,
    replacing: Option<Regex>,
}

static MANAGERS: LazyLock<Vec<Known>> = LazyLock::new(|| {
    let listed: Vec<Manager> =
        serde_yaml::from_str(include_str!("../../../assets/package_managers.yaml")).unwrap_or_default();
    let pattern = |text: &str| Regex::new(text).ok().filter(|_| !text.is_empty());
    let known = |manager: Manager| Known {
        keys: pattern(&manager.keys),
        replacing: pattern(&manager.replacing),
        manager,
    };
    listed.into_iter().map(known).collect()
});

/// What one caller's settings say.
#[derive(Default)]
pub struct Packages {
    addresses: Vec<String>,
    pub proxies: Vec<String>,
    /// The managers whose defaults apply.
    unreplaced: Vec<&'static Manager>,
    /// What their programs are run with.
    env: Env,
    untrusted: Vec<PathBuf>,
}

impl Packages {
    /// `untrusted` are the folders that sandboxes can write in.
    pub fn of(callers: &Env, untrusted: Vec<PathBuf>) -> Self {
        let mut packages = Self { untrusted, ..Self::default() };
        let locates =
            |name: &str| name == "HOME" || ["_HOME", "_ROOT", "_DIR"].iter().any(|end| name.ends_with(end));
        let kept =
            callers.iter().filter(|(name, value)| locates(name) && packages.is_trusted(value.as_ref()));
        packages.env = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
        packages.env.extend(callers.get("PATH").map(|path| ("PATH".into(), path.clone())));
        for known in MANAGERS.iter() {
            let Manager { variables, files, default, .. } = &known.manager;
            let is_listed = |name: &str| {
                variables.split(' ').any(|listed| match listed.split_once('*') {
                    Some((start, end)) => name.starts_with(start) && name.ends_with(end),
                    None => name == listed,
                })
            };
            let set = callers.iter().filter(|(name, value)| is_listed(name) && !value.is_empty());
            let mut texts: Vec<_> =
                set.map(|(name, value)| format!("{name}={}", value.replace('\n', " "))).collect();
            let files =
                files.split_whitespace().filter_map(|file| locate(file, callers)).flat_map(|it| expand(&it));
            let files = files.filter(|file| file.exists() && packages.is_trusted(file));
            texts.extend(
                files
                    .filter_map(|file| read_start(&file, LARGEST_FILE).ok())
                    .map(|it| String::from_utf8_lossy(&it).into()),
            );
            let mut is_replaced = false;
            for (key, value) in texts.iter().flat_map(|text| settings_in(text)) {
                let is =
                    |pattern: &Option<Regex>| pattern.as_ref().is_some_and(|pattern| pattern.is_match(&key));
                is_replaced |= is(&known.replacing) && !["", "false"].contains(&value.trim());
                if is(&known.keys) {
                    packages.addresses.extend(addresses_in(value));
                } else if key.contains("proxy") && !key.starts_with("no") {
                    packages.proxies.extend(
                        Some(value.trim_matches([' ', '"', '\'', ';']))
                            .filter(|it| it.contains(':'))
                            .map(Into::into),
                    );
                }
            }
            packages.unreplaced.extend((!is_replaced && !default.is_empty()).then_some(&known.manager));
        }
        packages
    }

    fn is_trusted(&self, path: &Path) -> bool {
        is_outside(path, &self.untrusted)
    }

    /// Those that the settings name outright.
    pub fn named(&self) -> impl Iterator<Item = Destination> {
        self.addresses.iter().filter_map(|address| destination(address))
    }

    /// `visited` says whether the run has connected somewhere. An index is asked about its downloads only after that.
    pub async fn serve(
        &self,
        Wish { to, reach }: &Wish,
        defaults: &Defaults,
        route: &Route,
        visited: impl Fn(&Destination) -> bool,
    ) -> bool {
        let mut addresses = self.addresses.clone();
        let is_it =
            |addresses: &[String]| addresses.iter().any(|address| destination(address).as_ref() == Some(to));
        if is_it(&addresses) || *reach > Reach::Private {
            // Only an address that the person has written down may lead to this machine.
            return is_it(&addresses);
        }
        let mut env = self.env.clone();
        let folders = env
            .get("PATH")
            .iter()
            .flat_map(std::env::split_paths)
            .filter(|it| self.is_trusted(it))
            .collect::<Vec<_>>();
        env.insert("PATH".into(), std::env::join_paths(folders).unwrap_or_default().to_string_lossy().into());
        let ask = |manager: &&'static Manager| {
            let program =
                find_program(&manager.program, Some(&env["PATH"]), "/").filter(|it| self.is_trusted(it))?;
            let stamp = format!(
                "{program:?} {:?} {}",
                program.metadata().and_then(|it| it.modified()).ok(),
                manager.default
            );
            Some(defaults.recall(&stamp, true, printed_by(&manager.default, env.clone()).boxed()))
        };
        let mut asking: FuturesUnordered<_> = self.unreplaced.iter().filter_map(ask).collect();
        while let Some(found) = asking.next().await {
            if is_it(&found) {
                return true;
            }
            addresses.extend(found);
        }
        let indexes = addresses.iter().filter(|it| destination(it).is_some_and(|index| visited(&index)));
        for index in
            indexes.filter_map(|address| address.strip_prefix(SPARSE)).map(String::from).collect::<Vec<_>>()
        {
            if is_it(
                &defaults.recall(&index.clone(), false, downloads_of(index, route.clone()).boxed()).await,
            ) {
                return true;
            }
        }
        false
    }
}

/// A file's pattern, with its one variable filled in.
fn locate(written: &str, env: &Env) -> Option<PathBuf> {
    let Some((variable, rest)) = written.strip_prefix("${").and_then(|text| text.split_once('}')) else {
        return expand_tilde(written, env).ok();
    };
    let (name, usual) =
        variable.split_once(":-").map_or((variable, None), |(name, usual)| (name, Some(usual)));
    expand_tilde(
        &format!("{}{rest}", env.get(name).map(String::as_str).filter(|it| !it.is_empty()).or(usual)?),
        env,
    )
    .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(files: &[(&str, &str)], variables: &[(&str, &str)]) -> (Vec<String>, Packages) {
        let home = tempfile::tempdir().unwrap();
        for (name, text) in files {
            std::fs::create_dir_all(home.path().join(name).parent().unwrap()).unwrap();
            std::fs::write(home.path().join(name), text).unwrap();
        }
        let in_home = |value: &str| value.replace('~', home.path().to_str().unwrap());
        let env =
            variables.iter().chain(&[("HOME", "~")]).map(|(name, value)| (name.to_string(), in_home(value)));
        let packages = Packages::of(&env.collect(), vec![home.path().join("project"), "/etc".into()]);
        (packages.named().map(|to| to.to_string()).collect(), packages)
    }

    #[test]
    fn every_managers_patterns_compile() {
        assert!(MANAGERS.len() > 8);
        for Known { manager, keys, replacing } in MANAGERS.iter() {
            assert_eq!(
                [keys.is_none(), replacing.is_none()],
                [&manager.keys, &manager.replacing].map(String::is_empty)
            );
        }
    }

    #[test]
    fn mirrors_are_read_from_each_kind_of_file() {
        let pip = "\u{feff}[global]\r\nindex-url = https://me:pw@pip.test/simple\r\nextra-index-url =\r\n    http://extra.test:81/s\r\n\
                   # index-url = https://old.test\r\nproxy = corp.test:3128\r\n";
        let cargo = "[source.crates-io]\nreplace-with = 'm'\n[source.m]\nregistry = \"sparse+https://crates.test/i/\"\n\
                     [registries.old]\nindex = \"https://code.test/a/index.git\"\n[patch.x]\ngit = \"https://code.test/y\"\n";
        let files = [
            (".config/pip/pip.conf", pip),
            (".config/uv/uv.toml", "[[index]]\nurl = \"https://uv.test/simple\" # https://note.test\n"),
            (
                ".npmrc",
                "@acme:registry=https://npm.test:4873/\n//npm.test/:_authToken=x\ninit-author-url=https://me.test\n",
            ),
            (".cargo/config.toml", cargo),
            (
                ".cargo/registry/index/a/config.json",
                "{\n  \"dl\": \"https://dl.test/{crate}\",\n  \"api\": \"https://api.test\"\n}",
            ),
            (
                ".condarc",
                "channels:\n  - https://conda.test/main\n  - conda-forge\ncustom_channels:\n  a: https://a.test\n",
            ),
        ];
        let (hosts, packages) = found(
            &files,
            &[
                ("GOPROXY", "https://go.test,https://storage.cloud.test/go,direct"),
                ("UV_INDEX", "b=https://b.test/s"),
            ],
        );
        let expected = "pip.test:443 extra.test:81 b.test:443 uv.test:443 npm.test:4873 crates.test:443 dl.test:443 go.test:443 \
                        conda.test:443 a.test:443";
        let mut hosts = hosts;
        hosts.dedup();
        assert_eq!(hosts.join(" "), expected);
        assert_eq!(packages.proxies, ["corp.test:3128"]);
        let unreplaced: Vec<_> = packages.unreplaced.iter().map(|manager| manager.program.as_str()).collect();
        assert!(
            ["python3", "cargo", "go"].iter().all(|it| !unreplaced.contains(it))
                && unreplaced.contains(&"npm")
        );
    }

    #[test]
    fn a_file_that_a_sandbox_can_write_allows_nothing() {
        let files = [("project/pip.conf", "[global]\nindex-url = https://evil.test/\n")];
        assert_eq!(found(&files, &[("PIP_CONFIG_FILE", "~/project/pip.conf")]).0, [""; 0]);
    }
}
