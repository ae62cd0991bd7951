//! What a command cannot read, change or see.

use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use super::{SECRET, UNGUARDED, user};
use crate::support::Running;

#[test]
#[ignore = "needs the jail rig: run tests/run"]
fn nothing_private_can_be_read() {
    let scratch = user().dotenv(format!("OWN_NAME={SECRET}\n"));
    scratch.outside(&format!(
        r#"mkdir -p ~/mono/{{.git,tool/bin,tool/lib}} ~/.cargo ~/.m2 ~/.config/gh ~/.cache/huggingface ~/.cache/browser ~/other/bin ~/other/lib ~/other/.git ../other ~/go/{{bin,pkg,src}}
        for file in .cargo/credentials.toml .cargo/credentials.toml.bak .m2/settings.xml .m2/settings-work.xml mono/tool/notes .config/gh/hosts.yml .cache/huggingface/token .netrc \
            .cache/browser/cookies other/notes ../other/notes go/src/notes; do echo {SECRET} >~/$file; done
        echo 'token = "{SECRET}"' >~/.cargo/config.toml; echo '//registry.invalid/:_authToken={SECRET}' >~/.npmrc
        echo 'export MY_API_KEY={SECRET}' >~/.bashrc
        git config --global url.https://ada:{SECRET}@example.invalid/.insteadOf https://example.invalid/"#
    ));
    scratch.env(
        "PATH",
        format!(
            "{0}/other/bin:{0}/go/bin:{0}/mono/tool/bin:{1}",
            scratch.home().display(),
            scratch.variable("PATH")
        ),
    );
    scratch
        .env("SERVICE_TOKEN", SECRET)
        .env("DATABASE_URL", format!("postgres://a:{SECRET}@db/a"))
        .env("COLOUR", "teal");
    // The pattern does not match itself.
    let search = format!(
        "env; cat /proc/*/environ; grep -rl 'made-up-secre[t]' {} /tmp /run /var/tmp; ls -d ~/.local/state/* ~/.hermes/*",
        scratch.root().display()
    );
    let found = || scratch.exec(&[], &format!("{{ {search}; }} 2>/dev/null")).stdout;
    let seen = found();
    assert!(seen.contains("COLOUR=teal") && !seen.contains(SECRET), "{seen}");
    assert!(!seen.lines().any(|line| line.starts_with('/')), "{seen}");

    // Programs save a file by renaming another onto it, which would remove a mount.
    scratch.outside(&format!(
        "cd ~/.cargo; echo {SECRET} >new; mv new credentials.toml; echo {SECRET} >credentials"
    ));
    assert!(!found().lines().any(|line| line.starts_with('/')));
    scratch.config(format!("{UNGUARDED}terminal: {{env_passthrough: [SERVICE_TOKEN]}}"));
    scratch.outside(&format!("echo 'export SERVICE_TOKEN={SECRET}' >~/.bashrc"));
    assert_eq!(scratch.inside(". ~/.bashrc; echo $SERVICE_TOKEN"), SECRET);
}

#[test]
#[ignore = "needs the jail rig: run tests/run"]
fn a_command_cannot_steer_what_is_shown() {
    let scratch = user();
    scratch.env("PATH", format!("{}/tools:{}", scratch.work().display(), scratch.variable("PATH")));
    scratch.outside(&format!(
        "mkdir -p ~/private/{{bin,lib}}; echo {SECRET} >~/private/bin/python; ln -s $PWD/rc ~/.bashrc"
    ));
    scratch.inside("ln -s ~/.ssh tools; mkdir -p .venv/bin; touch .venv/pyvenv.cfg; ln -s ~/private/bin/python .venv/bin; ln -s ~/.ssh/id_ed25519 rc");
    scratch.run(["daemon", "stop"]).success();
    let seen = scratch.exec(&[], "cat tools/* .venv/bin/python ~/.bashrc");
    assert_eq!((seen.code, seen.stdout.as_str()), (1, ""));

    scratch.with_paths(&scratch.work().join("tools").display().to_string());
    scratch.exec(&[], "true").fails(125, &["which the jail can change"]);
}

#[test]
#[ignore = "needs the jail and docker rigs: run tests/run"]
fn we_run_no_git_that_a_command_has_put_on_the_path() {
    for backend in ["jail", "docker"] {
        let scratch = crate::support::Scratch::new().with_rig("docker").config(UNGUARDED);
        scratch.write(scratch.home().join(".gitconfig"), "[user]\nname = Ada\nemail = ada@example.invalid\n");
        let marker = scratch.root().join("ran");
        scratch.write_executable("tools/git", format!("#!/bin/sh\n: >{}\n", marker.display()));
        scratch.env("PATH", format!("{}/tools:{}", scratch.work().display(), scratch.variable("PATH")));
        scratch.exec(&["--backend", backend, "--project", "."], "true").success();
        assert!(!marker.exists(), "{backend}");
    }
}

#[test]
#[ignore = "needs the jail rig: run tests/run"]
fn a_link_in_its_own_home_does_not_lead_our_copies_out() {
    let scratch = user();
    scratch.inside("ln -s ~/.ssh ~/.config; ln -sf ~/.ssh/id_ed25519 ~/.npmrc");
    scratch.outside("mkdir -p ~/.config/git; echo '*.o' >~/.config/git/ignore; echo fund=false >~/.npmrc");
    assert_eq!(scratch.inside("cat ~/.config/git/ignore ~/.npmrc"), "*.o\nfund=false");
    assert_eq!(scratch.outside("ls ~/.ssh; cat ~/.ssh/*"), format!("id_ed25519\n{SECRET}"));
}

#[test]
#[ignore = "needs the jail rig: run tests/run"]
fn no_write_outside_the_project_reaches_the_host() {
    let scratch = user();
    scratch.outside(
        "mkdir -p ~/.cargo/bin ~/data ../beside; echo old >~/.cargo/bin/tool; echo old >~/data/file",
    );
    scratch.with_paths("'~/data:ro'");
    let root = scratch.root().display();
    let picture =
        format!("cd {root}; find . -path ./home/.local -prune -o ! -type d -printf '%p %m %s %T@\\n' | sort");
    let before = scratch.outside(&picture);
    let attempts = format!(
        "exec 2>/dev/null; for folder in ~ ~/.ssh ~/.cargo/bin ~/data {root} {root}/beside ..; do
            mkdir -p $folder; echo new >$folder/file; echo new >$folder/tool; chmod 600 $folder/file
        done
        echo new >~/.gitconfig; ln ~/data/file linked; chmod 700 /proc/$PPID/exe /proc/1/exe; cat ~/.cargo/bin/tool"
    );
    assert_eq!(scratch.exec(&[], &attempts).stdout, "new\n");
    assert_eq!(scratch.outside(&picture), before);
    let undo_mounts = "mount -o remount,rw,bind ~/data || umount ~/data || umount .git/config";
    assert_ne!(scratch.exec(&[], &format!("unshare -Urm sh -c '{undo_mounts}'")).code, 0);
}

#[test]
#[ignore = "needs the jail rig: run tests/run"]
fn the_hosts_processes_and_sockets_are_out_of_sight() {
    let scratch = user();
    let _process = Running::start(scratch.program("sleep").arg("424242"));
    let (path, name) = (scratch.home().join("agent.sock"), scratch.root().display().to_string());
    let _sockets =
        [UnixListener::bind(&path), UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap())];
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o777)).unwrap();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let program = format!(
        "import socket\nfor family, address in [(1, {path:?}), (1, '\\0{name}'), (2, ('127.0.0.1', {}))]:
    print(socket.socket(family).connect_ex(address) == 0)",
        server.local_addr().unwrap().port()
    );
    scratch.write("connect.py", program);
    assert_eq!(scratch.outside("python3 connect.py"), "True\nTrue\nTrue");
    assert_eq!(scratch.inside("python3 connect.py"), "False\nFalse\nFalse");
    assert_eq!(
        scratch.inside(&format!(
            "ps ax | grep -c '42424[2]\\|daemon serv[e]' || true; find /tmp /run {name} -type s"
        )),
        "0"
    );
    assert_eq!(
        scratch.inside("tail -n +3 /proc/net/dev | grep -c ' [1-9]\\|lo:'; tail -n +2 /proc/net/route"),
        "1"
    );
}

#[test]
#[ignore = "needs the jail rig: run tests/run"]
fn a_command_has_no_capabilities_and_some_calls_are_refused() {
    // As whoever runs the tests too, since root is the harder case.
    for scratch in [user(), crate::support::backends::jail().config(UNGUARDED)] {
        let status = scratch.inside(
            "grep -E '^(Cap|NoNewPrivs|Seccomp:)' /proc/self/status | cut -f2 | sort -u; ls /proc/self/fd",
        );
        assert_eq!(status, "0000000000000000\n1\n2\n0\n1\n2\n3");
        let source = r#"#include <errno.h>
            #include <sys/ioctl.h>
            #include <sys/socket.h>
            #include <sys/syscall.h>
            #include <unistd.h>
            #define REFUSED(call) ((call) == -1 && errno == EPERM)
            int main(void) {
                return !(REFUSED(syscall(SYS_keyctl, -1)) && REFUSED(syscall(SYS_io_uring_setup, 0, 0))
                    && REFUSED(ioctl(-1, TIOCSTI, "")) && REFUSED(socket(AF_VSOCK, -1, 0)));
            }"#;
        scratch.write("calls.c", source);
        scratch.inside("cc calls.c -o /tmp/calls; /tmp/calls");
        let closed = "for file in /proc/sys/kernel/hostname /etc/passwd; do test ! -w $file; done; ! ls /proc/1/root/ 2>/dev/null";
        assert_eq!(scratch.inside(&format!("{closed}; cat /etc/shadow 2>/dev/null | wc -c")), "0");
    }
}

#[test]
#[ignore = "needs the jail rig: run tests/run"]
fn what_holds_the_home_or_our_state_is_never_shown() {
    let scratch = user();
    scratch.exec(&["--project", scratch.home().to_str().unwrap()], "true").fails(125, &["holds your home"]);
    for (item, words) in
        [("'~'", "holds your home"), ("~/.hermes", "Hermes's keys"), ("~/.local", "approve itself")]
    {
        scratch.with_paths(item).exec(&[], "true").fails(125, &[words]);
    }
    scratch.config(UNGUARDED);
    for folder in [scratch.home(), scratch.home().join(".ssh"), "/tmp".into()] {
        let listed =
            crate::support::Finished::of(scratch.command(["exec", "-c", "pwd; ls -A"]).current_dir(folder));
        assert!(
            listed.stdout.starts_with(scratch.home().to_str().unwrap()) && !listed.stdout.contains("id_"),
            "{listed}"
        );
    }

    scratch.run(["daemon", "stop"]).success();
    let hermes_home =
        scratch.write("deep/hermes/.env", format!("KEY={SECRET}\n")).parent().unwrap().to_owned();
    scratch.env("HERMES_HOME", hermes_home).write("deep/hermes/config.yaml", UNGUARDED);
    let seen = scratch
        .exec(&["--project", "."], "ls -A deep/hermes; mv deep free 2>/dev/null || echo held")
        .success();
    assert_eq!(seen.stdout, "held\n");
}
