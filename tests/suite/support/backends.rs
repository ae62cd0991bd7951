//! A user for each way in which operations are carried out here, and a macro that runs tests on all of them.

use super::Scratch;

pub fn local() -> Scratch {
    let scratch = Scratch::new();
    scratch.env("TMPDIR", scratch.root())
}

pub fn jail() -> Scratch {
    Scratch::new().with_rig("jail").env("TERMINAL_ENV", "jail")
}

pub fn docker() -> Scratch {
    Scratch::new().with_rig("docker").env("TERMINAL_ENV", "docker")
}

/// Makes the rig's engine look like another machine's.
pub fn put_docker_behind_ssh(scratch: &Scratch) {
    // Stands in for the hop alone: it runs the remote command against the rig's engine.
    let ssh = format!(
        "#!/bin/sh\nuntil [ \"$1\" = ssh://me@far ]; do shift; done; shift\nDOCKER_HOST={} exec \"$@\"\n",
        scratch.variable("DOCKER_HOST")
    );
    let ssh = scratch.write_executable(scratch.root().join("bin/ssh"), ssh);
    scratch.env("PATH", format!("{}:{}", ssh.parent().unwrap().display(), scratch.variable("PATH")));
    scratch.env("DOCKER_HOST", "ssh://me@far");
}

pub fn busybox() -> Scratch {
    docker().env("TERMINAL_DOCKER_IMAGE", "rig-busybox")
}

/// No folder lets the helper run.
pub fn noexec() -> Scratch {
    docker().config("terminal: {docker_extra_args: [--read-only, '--tmpfs=/tmp:noexec']}")
}

pub fn noexec_busybox() -> Scratch {
    noexec().env("TERMINAL_DOCKER_IMAGE", "rig-busybox")
}

pub fn ssh() -> Scratch {
    super::ssh::ready(&Scratch::new()).env("TERMINAL_ENV", "ssh")
}

pub fn singularity() -> Scratch {
    Scratch::new().with_rig("apptainer").env("TERMINAL_ENV", "singularity")
}

/// `on!([local, docker]: a, b)` makes the tests `local::a` and so on, from functions that take a `&Scratch`.
macro_rules! on {
    ([$($backend:ident),*]: $($test:ident),* $(,)?) => {
        $crate::support::backends::on!(@each [$($backend),*] [$($test),*]);
    };
    (@each [$($backend:ident),*] $tests:tt) => {
        $($crate::support::backends::on!(@rig $backend $tests);)*
    };
    (@rig local $tests:tt) => { $crate::support::backends::on!(@make local [] $tests); };
    (@rig jail $tests:tt) => { $crate::support::backends::on!(@make jail [ignore = "needs the jail rig: run tests/run"] $tests); };
    (@rig ssh $tests:tt) => { $crate::support::backends::on!(@make ssh [ignore = "needs the ssh rig: run tests/run"] $tests); };
    (@rig singularity $tests:tt) => {
        $crate::support::backends::on!(@make singularity [ignore = "needs the apptainer rig: run tests/run"] $tests);
    };
    (@rig $backend:ident $tests:tt) => {
        $crate::support::backends::on!(@make $backend [ignore = "needs the docker rig: run tests/run"] $tests);
    };
    (@make $backend:ident $ignore:tt [$($test:ident),*]) => {
        mod $backend {
            $($crate::support::backends::on!(@test $backend $ignore $test);)*
        }
    };
    (@test $backend:ident [$($ignore:meta)?] $test:ident) => {
        #[test]
        $(#[$ignore])?
        fn $test() {
            super::$test(&$crate::support::backends::$backend());
        }
    };
}
pub(crate) use on;
