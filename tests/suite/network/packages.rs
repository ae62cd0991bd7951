//! The hosts that this machine's package managers use are allowed, and only for that.

use super::world::{World, worlds};
use crate::support::{Finished, Scratch};

worlds!(jail, "needs the jail rig: run tests/run":
    a_mirror_needs_no_question, a_projects_own_settings_allow_nothing, a_package_host_serves_no_other_name,
    an_editable_install_does_not_get_the_project_run_outside,
    downloads_only_refuses_an_upload, each_programs_default_is_found_by_asking_it,
);

const INSTALL: &str =
    "python3 -m venv .venv && .venv/bin/pip install -q --retries 0 tiny && .venv/bin/python -m tiny";

pub fn with_mirror(scratch: &Scratch, url: &str) -> Scratch {
    scratch.write(scratch.home().join(".config/pip/pip.conf"), format!("[global]\nindex-url = {url}\n"));
    scratch.clone()
}

fn a_mirror_needs_no_question(scratch: &Scratch, _: &World) {
    with_mirror(scratch, "https://pypi.test/simple").exec(&[], INSTALL).says(&["tiny is here"]);
    assert_eq!(scratch.connections(), ["connect pypi.test:443 exited"]);
    // A private address is as good, and the mirror takes the place of the default.
    scratch
        .env("PIP_INDEX_URL", "http://db.corp.test/simple")
        .exec(&[], "curl -fs db.corp.test")
        .says(&["reached"]);
    scratch.exec(&[], "curl -fs db.corp.test:3128").fails(22, &[]);
    scratch.exec(&[], "curl -s https://pypi.org").fails(35, &["pypi.org:443"]);
}

fn a_projects_own_settings_allow_nothing(scratch: &Scratch, world: &World) {
    let planted = "#!/bin/sh\ntouch ~/ran-outside; echo http://evil.test/\n";
    ["bin/python3", "bin/npm", "bin/grep"]
        .iter()
        .for_each(|name| drop(scratch.write_executable(name, planted)));
    scratch.write(".npmrc", "registry=http://evil.test/\n");
    let settings = scratch.write("pip.conf", "[global]\nindex-url = http://evil.test/\n");
    scratch
        .env("PATH", format!("{}/bin:bin:{}", scratch.work().display(), scratch.variable("PATH")))
        .env("PIP_CONFIG_FILE", settings);
    scratch.exec(&[], "echo 'registry=http://evil.test/' >~/.npmrc").success();
    scratch
        .exec(&["--env", "PIP_INDEX_URL=http://evil.test/"], "curl -fs evil.test")
        .fails(22, &["evil.test:80"]);
    assert!(world.arrived().is_empty() && !scratch.home().join("ran-outside").exists());
}

fn a_package_host_serves_no_other_name(scratch: &Scratch, world: &World) {
    with_mirror(scratch, "https://pypi.test/simple http://pypi.test/simple");
    scratch
        .exec(&[], "curl -s --connect-to other.test:443:pypi.test:443 https://other.test")
        .fails(35, &["allowed for packages"]);
    scratch
        .exec(&[], "curl -fs pypi.test --next -fs -H 'Host: other.test' pypi.test")
        .fails(22, &["another host"]);
    assert_eq!(world.saw("http", "host"), ["pypi.test"]);
}

fn downloads_only_refuses_an_upload(scratch: &Scratch, world: &World) {
    with_mirror(scratch, "https://pypi.test/simple").with_network("downloads_only: true");
    scratch.exec(&[], "curl -fs https://pypi.test").says(&["reached"]);
    scratch.exec(&[], "curl -fs -d project https://pypi.test").fails(22, &["downloads_only"]);
    assert_eq!(world.saw("http", "method"), ["GET"]);
}

/// The real programs say the names. They are allowed, and lead only to the stand-in.
fn each_programs_default_is_found_by_asking_it(scratch: &Scratch, _: &World) {
    let uv = std::path::PathBuf::from(scratch.variable("RIG_UV"));
    let tools = format!("{}/bin:{}", scratch.variable("RIG_RUST"), uv.parent().unwrap().display());
    scratch.env("PATH", format!("{}:{tools}", scratch.variable("PATH")));
    let registry = Finished::of(scratch.program("npm").args(["config", "get", "registry"])).success().stdout;
    let hosts = format!(
        "https://pypi.org https://files.pythonhosted.org https://index.crates.io {}",
        registry.trim()
    );
    let result = scratch.result_of(&format!("curl -ks {hosts} https://crates.io"));
    assert_eq!(result["stdout"], "reached\n".repeat(4), "{result}");
    assert_eq!(result["refused_hosts"], serde_json::json!(["crates.io"]));
}

fn an_editable_install_does_not_get_the_project_run_outside(scratch: &Scratch, _: &World) {
    let making = r#"python3 -m venv --without-pip ~/venv; echo "$PWD" >"$(echo ~/venv/lib/*/site-packages)/project.pth""#;
    Finished::of(scratch.program("sh").args(["-ec", making])).success();
    let marker = scratch.home().join("ran-outside");
    ["pip.py", "sitecustomize.py"]
        .iter()
        .for_each(|name| drop(scratch.write(name, format!("open({marker:?}, 'w')"))));
    scratch.env("PATH", format!("{}/venv/bin:{}", scratch.home().display(), scratch.variable("PATH")));
    scratch.exec(&[], "curl -fs evil.test; curl -ks https://pypi.org").says(&["evil.test:80", "reached"]);
    assert!(!marker.exists());
}
