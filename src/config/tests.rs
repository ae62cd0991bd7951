use std::path::Path;

use super::secrets::Mask;
use super::*;

fn sample() -> Config {
    let yaml = include_str!("../../tests/fixtures/config/config.yaml");
    let dotenv = include_str!("../../tests/fixtures/config/dotenv");
    Config::parse(Path::new("/hermes"), &[yaml, dotenv, "", ""].map(String::from)).unwrap()
}

fn env(name: &str, value: &str) -> Env {
    Env::from([(name.into(), value.into())])
}

#[test]
fn the_samples_read_as_hermes_reads_them() {
    let config = sample();
    for (name, value) in [
        ("DAYTONA_API_KEY", "fake-daytona-key-0005"),
        ("SUDO_PASSWORD", r#"fake pass #1 with "quotes" and a \ slash"#),
        ("DATABASE_URL", "postgres://dev:fake-0013@db.lab.example:5432/app?sslmode=require"),
        ("NOTES_TOKEN", "fake#not-a-comment-0014"),
        ("DEPLOY_NOTE", "first line\nsecond line"),
        ("NPM_TOKEN", "fake-npm-second-0016"),
    ] {
        assert_eq!(config.dotenv()[name], value);
    }
    assert_eq!(config.number("auxiliary.approval.timeout"), Ok(Some(20.0)));
    assert_eq!(config.value("auxiliary.approval.provider").unwrap(), "openrouter");
    let settings = config.settings("any", env("HOME", "/me").into(), &env("ssh_user", "typed"));
    assert_eq!(settings.integer("container_memory"), Ok(Some(8192)));
    assert_eq!(settings.path("ssh_key"), Ok(Some("/me/.ssh/id_ed25519_lab".into())));
    assert_eq!([settings.text("ssh_user"), settings.text("cwd")], [Ok(Some("typed".into())), Ok(None)]);
    assert!(settings.is_set("timeout") && !settings.is_set("container_disk"));
}

#[test]
fn a_mask_hides_secrets_but_a_caller_cannot_hide_a_command() {
    let mask = Mask::new(&sample(), &env("MY_TOKEN", "rm -rf data"), &[]);
    let text = "rm -rf data fake-0013 fake-tickets-0015 db.lab.example";
    assert_eq!(mask.apply(text), "******** ******** ******** db.lab.example");
    assert_eq!(mask.for_approver().apply(text), "rm -rf data ******** ******** db.lab.example");
    for plain in ["true", "8080", "/home/me/.ssh/id", "disabled"] {
        assert_eq!(mask.with(&env("A_KEY", plain)).apply(plain), plain);
    }
    assert_eq!(
        mask.with(&env("A_KEY", "abcdefg")).with(&env("B_KEY", "defghij")).apply("<abcdefghij>"),
        "<********>"
    );
}

#[test]
fn the_cache_sees_every_change_and_remembers_the_last_good_reading() {
    let home = tempfile::tempdir().unwrap();
    let cache = Cache::new(home.path());
    let read_after =
        |text| std::fs::write(home.path().join("config.yaml"), text).map(|()| cache.current()).unwrap();
    assert!(read_after("a: 1").unwrap().is_same(&cache.current().unwrap()));
    assert_eq!(read_after("a: 2").unwrap().number("a"), Ok(Some(2.0)));
    assert!(read_after("a: [").is_err());
    assert_eq!(cache.last_good().unwrap().number("a"), Ok(Some(2.0)));
}
