//! Real tools, which must just work.

use super::user;
use crate::support::{Finished, Scratch, Terminal};

/// Puts a wheel of the package `greeter` in the project's `wheels`.
fn with_wheel(scratch: &Scratch, version: &str) {
    let program = format!(
        r#"import zipfile
with zipfile.ZipFile("wheels/greeter-{version}-py3-none-any.whl", "w") as wheel:
    wheel.writestr("greeter.py", "def main(): print('hello {version}')")
    files = {{"METADATA": "Metadata-Version: 2.1\nName: greeter\nVersion: {version}\n", "RECORD": "",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": "[console_scripts]\ngreet = greeter:main\n"}}
    for name, text in files.items():
        wheel.writestr("greeter-{version}.dist-info/" + name, text)"#
    );
    scratch.outside("mkdir -p wheels");
    Finished::of(scratch.program("python3").args(["-c", &program])).success();
}

fn with_path(scratch: &Scratch, folder: &str) -> Scratch {
    scratch.env("PATH", format!("{}/{folder}:{}", scratch.home().display(), scratch.variable("PATH")))
}

#[test]
#[ignore = "needs the jail rig: run tests/run"]
fn pip_and_uv_install_and_the_venv_works_on_the_host() {
    let scratch = with_path(&user(), ".local/bin");
    with_wheel(&scratch, "1");
    scratch.outside("mkdir -p ~/.local/bin ~/.cache/uv; ln -s $RIG_UV ~/.local/bin/uv");
    let install = "--quiet --no-index --find-links wheels greeter";
    assert_eq!(
        scratch.inside(&format!("python3 -m venv .venv; .venv/bin/pip install {install}; .venv/bin/greet")),
        "hello 1"
    );
    assert_eq!(scratch.outside(".venv/bin/greet"), "hello 1");
    let by_uv = scratch
        .exec(&[], &format!("uv venv -q other && uv pip install -p other {install} && other/bin/greet"));
    assert_eq!((by_uv.stdout.as_str(), by_uv.stderr.as_str()), ("hello 1\n", ""));

    // An upgrade of one of the person's own tools stays inside, and is what runs there.
    let upgrade = format!("uv tool install --upgrade {install}");
    scratch.outside(&upgrade);
    with_wheel(&scratch, "2");
    scratch.inside(&upgrade);
    assert_eq!(scratch.run(["exec", "--", "greet"]).success().stdout, "hello 2\n");
    assert_eq!(scratch.outside("greet"), "hello 1");
}

#[test]
#[ignore = "needs the jail rig: run tests/run"]
fn cargo_builds_from_the_hosts_cache_and_installs_only_inside() {
    let scratch = with_path(&user(), ".cargo/bin");
    let package =
        |name: &str| format!("[package]\nname = \"{name}\"\nversion = \"1.0.0\"\nedition = \"2021\"\n");
    let vendored = scratch.home().join(".cargo/vendor/answer");
    scratch.write(vendored.join("Cargo.toml"), package("answer"));
    scratch.write(vendored.join("src/lib.rs"), "pub const IS: u8 = 42;");
    scratch.write(vendored.join(".cargo-checksum.json"), r#"{"files":{}}"#);
    let sources = "[source.crates-io]\nreplace-with = \"own\"\n[source.own]\ndirectory = \".cargo/vendor\"\n";
    scratch.write(scratch.home().join(".cargo/config.toml"), sources);
    scratch.write("Cargo.toml", package("teller") + "[dependencies]\nanswer = \"1\"\n");
    scratch.write("src/main.rs", r#"fn main() { println!("{}", answer::IS) }"#);
    scratch.outside("mkdir ~/.cargo/bin; ln -s $RIG_RUST/bin/{cargo,rustc} ~/.cargo/bin");
    assert_eq!(scratch.inside("cargo run -q; cargo install -q --debug --path .; teller"), "42\n42");
    assert_eq!(scratch.outside("ls ~/.cargo/bin"), "cargo\nrustc");
    // Cargo also reads the settings of each folder above the project.
    scratch.outside("mkdir ../.cargo; mv ~/.cargo/config.toml ../.cargo; ln -s ../../.cargo/config.toml ~/.cargo; ln -s ../home/.cargo/vendor ../.cargo");
    let reduced = scratch.exec(&["--backend", "reduced_jail"], "touch src/main.rs; cargo run -q").success();
    assert_eq!(reduced.stdout, "42\n");
}

#[test]
#[ignore = "needs the jail rig: run tests/run"]
fn npm_fills_its_cache_and_installs_only_inside() {
    let scratch = with_path(&user(), ".local/bin");
    scratch.write(
        "greeter/package.json",
        r#"{"name": "greeter", "version": "1.0.0", "bin": {"greet": "main.js"}}"#,
    );
    scratch.write("greeter/main.js", "#!/usr/bin/env node\nconsole.log('hello')\n");
    scratch.outside("mkdir -p ~/.npm ~/.local/{bin,lib}; printf 'prefix=~/.local\\noffline=true\\nupdate-notifier=false' >~/.npmrc");
    assert_eq!(scratch.inside("npm install --silent --global ./$(npm pack --silent ./greeter); greet; ls ~/.npm/_cacache | grep -c content"), "hello\n1");
    assert_eq!(scratch.outside("find ~/.npm ~/.local/{bin,lib} -mindepth 1"), "");
}

#[test]
#[ignore = "needs the jail rig: run tests/run"]
fn as_root_a_gpus_device_is_there_and_only_ubuntus_copy_refuses_nested_namespaces() {
    let scratch = crate::support::backends::jail().config(super::UNGUARDED);
    // In a mount namespace of our own. The device is /dev/zero under a GPU's name.
    let script = r#"mkdir ../dev; mount -t tmpfs none ../dev; cp -a /dev/null /dev/urandom /dev/fd ../dev; mknod ../dev/nvidia0 c 1 5
        mount --bind ../dev /dev; mount -t tmpfs none /usr/local; mkdir /usr/local/libexec
        try() { "$0" exec -c 'head -c 4 /dev/nvidia0 | wc -c; unshare -U echo nested 2>/dev/null; true'; "$0" daemon stop >/dev/null; }
        try; cp "$0" /usr/local/libexec/hermes-sandbox-jail; try"#;
    let finished =
        Finished::of(scratch.program("unshare").args(["-m", "sh", "-ec", script]).arg(scratch.binary()));
    assert_eq!(finished.success().stdout, "4\nnested\n4\n");
}

#[test]
#[ignore = "needs the jail rig: run tests/run"]
fn servers_sockets_and_pools_of_processes_work() {
    let scratch = user().env("TMPDIR", "/var/empty/none").env("XDG_RUNTIME_DIR", "/var/empty/none");
    let pools = "import asyncio, multiprocessing as m, pty
if __name__ == '__main__':
    asyncio.run(asyncio.sleep(0)); pty.openpty()
    with m.Manager() as manager, m.get_context('forkserver').Pool(2) as pool:
        print(sum(manager.list(pool.map(abs, [-40, 2]))))";
    scratch.write("pools.py", pools);
    assert_eq!(scratch.inside("python3 pools.py; mktemp -p $XDG_RUNTIME_DIR >/dev/null"), "42");
    scratch.write("serve.js", "require('http').createServer((_, reply) => reply.end('served')).listen(8000)");
    scratch.exec(&[], "node serve.js &").success();
    let fetch = "import urllib.request as u; print(u.urlopen(\"http://localhost:8000\").read().decode())";
    assert_eq!(
        scratch.inside(&format!("until python3 -c '{fetch}' 2>/dev/null; do sleep 0.05; done")),
        "served"
    );
}

#[test]
#[ignore = "needs the jail rig: run tests/run"]
fn linked_dotfiles_and_tool_folders_are_followed_and_the_project_gains_nothing() {
    let scratch = with_path(&user(), "bin");
    scratch.outside(
        r#"mkdir -p ~/dotfiles/bin ../disk/cache/pip ../disk/cargo/bin; cd ~
        mv .gitconfig dotfiles; ln -s dotfiles/.gitconfig; ln -s dotfiles/bin; ln -s gone .npmrc; ln -s .zshrc .zshrc
        ln -s ../disk/cache .cache; ln -s ../disk/cargo .cargo; echo cached >.cache/pip/entry; echo kept >.cargo/bin/note
        printf '#!/bin/sh\necho ran' >dotfiles/script; chmod +x dotfiles/script; ln -s ../script bin/script
        printf '[user]\nemail = work@example.invalid' >dotfiles/work; echo '*.tmp' >dotfiles/ignore
        git config --global "includeIf.gitdir:$OLDPWD/.path" '~/dotfiles/work'
        git config --global core.excludesFile '~/dotfiles/ignore'; git config --global commit.gpgSign true"#,
    );
    let before = scratch.outside("find . | sort");
    let seen = scratch.inside(
        "script; cat ~/.cache/pip/entry ~/.cargo/bin/note; mkdir ~/.cache/new; git check-ignore a.tmp",
    );
    assert_eq!(seen, "ran\ncached\nkept\na.tmp");
    scratch.run(["daemon", "stop"]).success();
    assert_eq!(scratch.outside("find . | sort"), before);
    assert_eq!(
        scratch.inside("git commit -qm two --allow-empty; git log -1 --format=%ae"),
        "work@example.invalid"
    );
}

#[test]
#[ignore = "needs the jail rig: run tests/run"]
fn a_running_jail_follows_the_hosts_tools_and_settings() {
    let scratch = with_path(&user(), ".local/bin");
    let install = |text: &str| {
        format!("mkdir -p ~/.local/bin; cd ~/.local/bin; echo 'echo {text}' >new; chmod +x new; mv new tool")
    };
    scratch.exec(&[], "tool").fails(127, &[]);
    for text in ["first", "replaced"] {
        scratch.outside(&install(text));
        assert_eq!(scratch.inside("tool; test ! -e ~/.local/bin/later"), text);
    }
    scratch.outside("touch ~/.local/bin/later");
    scratch.inside("test -e ~/.local/bin/later; git config --global alias.mine status");
    scratch.outside(&format!("mv ~/.local/bin ~/old; {}", install("anew")));
    assert_eq!(scratch.inside("tool; git config alias.mine"), "anew\nstatus");
    scratch.outside("git config --global user.name Grace; mkdir ~/more; cp ~/old/tool ~/more/other");
    assert_eq!(with_path(&scratch, "more").inside("git config user.name; other"), "Grace\nreplaced");
}

#[test]
#[ignore = "needs the jail rig: run tests/run"]
fn a_shell_has_a_terminal_of_its_own() {
    let scratch = user();
    let shell = Terminal::open(&scratch, ["shell"]);
    shell.send("echo \"$(tty):$(stty size):$(basename $PWD)\" >/dev/tty; ls ~/.ssh; exit 7\r");
    shell.wait_for_text("/dev/pts/0:24 80:work");
    assert_eq!(shell.wait_for_exit(), 7);
    assert!(!shell.transcript().contains("id_ed25519"));
}

#[test]
#[ignore = "needs the jail rig: run tests/run"]
fn a_signal_does_not_make_pythons_renames_fail() {
    let scratch = user();
    let program = "import os, signal
signal.signal(signal.SIGALRM, lambda *_: 0); signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
open('/dev/shm/a', 'w')
for _ in range(20000): os.replace('/dev/shm/a', '/dev/shm/b'); os.replace('/dev/shm/b', '/dev/shm/a')
signal.setitimer(signal.ITIMER_REAL, 0)";
    scratch.write("renames.py", program);
    scratch.inside("python3 renames.py");
}

#[test]
#[ignore = "needs the jail rig: run tests/run"]
fn what_a_command_installed_stays_and_what_it_deleted_is_explained() {
    let scratch = with_path(&user(), ".local/bin");
    scratch.outside("echo fund=false >~/.npmrc");
    scratch.inside("mkdir -p ~/.local/bin; cp /bin/true ~/.local/bin/own; test -e ~/.npmrc");
    scratch.outside("mkdir -p ~/.local/bin; cp /bin/true ~/.local/bin/hosts; rm ~/.npmrc");
    scratch.inside("own; hosts; test ! -e ~/.npmrc; rm ~/.local/bin/hosts; chmod 0 ~");
    scratch.run(["daemon", "stop"]).success();
    scratch
        .exec(&[], "own && hosts")
        .fails(127, &["deleted the jail's copy of ~/.local/bin/hosts", "sandboxes rm"]);
}

#[test]
#[ignore = "needs the jail rig: run tests/run"]
fn a_linked_project_is_followed_and_a_linked_venv_is_offered_whole() {
    let scratch = user();
    scratch
        .outside("python3 -m venv --without-pip ~/venvs/app; ln -s ~/venvs/app .venv; ln -s $PWD ~/shortcut");
    scratch.env("PWD", scratch.home().join("shortcut"));
    let prefix =
        ".venv/bin/python -c 'import os, sys; print(os.path.realpath(sys.prefix))'; cat ~/shortcut/file";
    scratch.exec(&[], ".venv/bin/python -V").fails(127, &["add '~/venvs/app:ro'"]);
    scratch.with_paths("'~/venvs/app:ro'");
    assert_eq!(scratch.inside(prefix), scratch.outside(prefix));
}

#[test]
#[ignore = "needs the jail rig: run tests/run"]
fn a_program_that_was_shown_alone_still_runs_once_its_folder_is() {
    let scratch = with_path(&user(), "bin");
    scratch
        .outside("mkdir -p ~/bin ~/tools/x; cp /bin/true ~/tools/x/program; ln -s ~/tools/x/program ~/bin");
    scratch.inside("program");
    scratch.outside("rm ~/bin/program");
    with_path(&scratch, "tools/x").inside("program; test -s ~/tools/x/program");
}
