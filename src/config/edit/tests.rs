use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use serde_json::json;
use similar::{ChangeTag, TextDiff};

use super::document::Edit;
use super::*;
use crate::config::{Config, Field, FieldKind, Overrides, dotenv, yaml};

const SAMPLE: &str = include_str!("../../../tests/fixtures/config/config.yaml");
const SAMPLE_DOTENV: &str = include_str!("../../../tests/fixtures/config/dotenv");

fn set(path: &str, value: Value) -> Change {
    Change::Set { path: path.into(), value }
}

fn runner(cases: u32) -> TestRunner {
    TestRunner::new(ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..Default::default()
    })
}

fn lines_tagged(before: &str, after: &str, tag: ChangeTag) -> usize {
    TextDiff::from_lines(before, after).iter_all_changes().filter(|line| line.tag() == tag).count()
}

#[test]
fn edits_keep_the_layout_around_them() {
    let (number, words, off) = (json!(1), json!({"d": "x y"}), json!("off"));
    let (one, unset, append, remove) =
        (Edit::Set(&number), Edit::Unset, Edit::Append("z"), Edit::Remove("x"));
    let cases = [
        ("", one, "a:\n  b: 1\n"),
        ("# note\n", one, "# note\na:\n  b: 1\n"),
        ("a: {}\nc: 2\n", one, "a:\n  b: 1\nc: 2\n"),
        ("---\n", one, "---\na:\n  b: 1\n"),
        ("c: 2", one, "c: 2\na:\n  b: 1"),
        ("a:\nc: 2\n", one, "a:\n  b: 1\nc: 2\n"),
        ("a:  # note\n  # b: 0\nc: 2\n", one, "a:  # note\n  b: 1\n  # b: 0\nc: 2\n"),
        ("a:\n  b:   # note\n  c: 2\n", one, "a:\n  b: 1   # note\n  c: 2\n"),
        ("a:\n    c: 2\n\n# d\nd: 3\n", one, "a:\n    c: 2\n    b: 1\n\n# d\nd: 3\n"),
        ("a: {c: 2}\n", Edit::Set(&words), "a: {c: 2, b: {d: \"x y\"}}\n"),
        ("\u{feff}a:\r\n  c:\t2\r\n", one, "\u{feff}a:\r\n  c:\t2\r\n  b: 1\r\n"),
        ("\"a\":\n  'b': 0\n", Edit::Set(&off), "\"a\":\n  'b': \"off\"\n"),
        ("m: &m {b: 0}\na:\n  <<: *m\n", one, "m: &m {b: 0}\na:\n  <<: *m\n  b: 1\n"),
        ("a:\n  # why\n  b: 0\n  # c\n  c: 2\n", unset, "a:\n  # why\n  # c\n  c: 2\n"),
        ("a:\n  b: 0\n\n# c\nc: 2\n", unset, "a: {}\n\n# c\nc: 2\n"),
        ("a:\n  b:\n  - x # first\n  c: 2\n", append, "a:\n  b:\n  - x # first\n  - z\n  c: 2\n"),
        ("a:\n  b: '[\"x\"]'\n", append, "a:\n  b: [x, z]\n"),
        ("a:\n  b: []\n", append, "a:\n  b: [z]\n"),
        ("a:\n  b:\n  - x\n  - w # stays\n", remove, "a:\n  b:\n  - w # stays\n"),
        ("a:\n  b:\n  - x\n  c: 2\n", remove, "a:\n  b: []\n  c: 2\n"),
    ];
    let wrong = cases.into_iter().filter_map(|(before, edit, after)| {
        let edited = document::edit(before, "a.b", edit).map(|(text, _)| text);
        (edited.as_deref() != Ok(after)).then(|| format!("{before:?} gave {edited:?}\n"))
    });
    assert_eq!(wrong.collect::<String>(), "");
}

#[test]
fn aliases_follow_their_anchor_and_are_never_edited_through() {
    let path = "terminal.docker_image";
    let (text, followers) = document::edit(SAMPLE, path, Edit::Set(&json!("alpine"))).unwrap();
    assert!(text.contains("docker_image: &dev_image alpine\n  modal_image: *dev_image"));
    assert_eq!(followers, ["terminal.daytona_image", "terminal.modal_image"]);
    let path = "auxiliary.web_extract.timeout";
    assert!(document::edit(SAMPLE, path, Edit::Set(&json!(1))).is_err_and(|why| why.contains("alias")));
}

#[test]
fn any_value_at_any_key_changes_nothing_else() {
    let root = yaml::parse(SAMPLE).unwrap();
    let is_shared = |path: &str| {
        ["compression", "web_extract", "docker_image", "personalities"].iter().any(|part| path.contains(part))
    };
    let mut paths: Vec<_> = leaves(&root)
        .into_iter()
        .filter(|(path, old)| !is_shared(path) && !old.is_array())
        .map(|(path, _)| path)
        .collect();
    paths.extend(["terminal.new", "quick_commands.new", "new.a.b", "approvals.new"].map(String::from));
    let awkward = "|no|8_192|1:30|~|a: b|a #b|*x|- a|'|\"|a\nb|\u{85}|2020-01-01".split('|');
    let text =
        prop_oneof![".{0,12}", prop::sample::select(awkward.collect::<Vec<_>>()).prop_map(String::from)];
    let value = prop_oneof![
        text.clone().prop_map(Value::from),
        any::<i32>().prop_map(Value::from),
        prop::collection::vec(text, 0..3).prop_map(Value::from)
    ];
    let check = |(path, value, line_break): (String, Value, &str)| {
        let before = SAMPLE.replace('\n', line_break);
        let (after, _) = document::edit(&before, &path, Edit::Set(&value)).unwrap();
        let (after_root, mut expected) = (yaml::parse(&after).unwrap(), leaves(&root));
        let existed = expected.insert(path.clone(), &value).is_some();
        prop_assert_eq!(leaves(&after_root), expected);
        prop_assert!(lines_tagged(&before, &after, ChangeTag::Delete) <= usize::from(existed), "{after}");
        prop_assert!(!existed || lines_tagged(&before, &after, ChangeTag::Insert) <= 1, "{after}");
        prop_assert_eq!(after.matches('\n').count(), after.matches(line_break).count());
        let mut comments = SAMPLE.lines().filter_map(|line| line.split_once(" # "));
        prop_assert!(comments.all(|(_, comment)| after.contains(comment)), "{after}");
        Ok(())
    };
    runner(150)
        .run(&(prop::sample::select(paths), value, prop::sample::select(vec!["\n", "\r\n"])), check)
        .unwrap();
}

#[test]
fn any_variable_reads_back_and_leaves_the_others() {
    let names =
        vec!["NEW", "NPM_TOKEN", "DAYTONA_API_KEY", "ANTHROPIC_API_KEY", "DEPLOY_NOTE", "OPENAI_API_KEY"];
    let check = |(name, value): (&str, Option<String>)| {
        let mut expected = dotenv::parse(SAMPLE_DOTENV).unwrap();
        expected.remove(name);
        expected.extend(value.clone().map(|value| (name.into(), value)));
        let after = variables::edit(SAMPLE_DOTENV, name, value.as_deref()).unwrap();
        prop_assert_eq!(dotenv::parse(&after).unwrap(), expected);
        prop_assert!(lines_tagged(SAMPLE_DOTENV, &after, ChangeTag::Delete) <= 2);
        Ok(())
    };
    runner(200)
        .run(&(prop::sample::select(names), prop::option::of(r#"[a $#'"=\\中]{0,8}[a"' ]"#)), check)
        .unwrap();
}

#[test]
fn a_form_saves_only_what_differs_and_secrets_only_to_dotenv() {
    let home = tempfile::tempdir().unwrap();
    let home = home.path();
    std::fs::write(home.join("config.yaml"), "terminal:\n  host: a\n  user: b\n").unwrap();
    let field = |key, kind| Field::new(key, "", kind, "");
    let fields =
        [field("host", FieldKind::Text), field("user", FieldKind::Text), field("BOX_KEY", FieldKind::Secret)];
    let typed = [("host", "c"), ("user", ""), ("timeout", "180"), ("BOX_KEY", "hunter22")];
    let values: Overrides = BTreeMap::from(typed.map(|(key, text)| (key.into(), text.into())));
    let load = || Config::load(home).unwrap();
    let changes = backend_changes(&load(), "Lab", "box", &fields, &values).unwrap();
    assert_eq!(preview(home, &changes).unwrap().len(), 2);
    assert!(!home.join(".env").exists());

    apply(home, &changes).unwrap();
    assert_eq!(
        load().value("hermes_sandbox.backends"),
        Some(&json!({"lab": {"backend": "box", "host": "c", "user": ""}}))
    );
    assert_eq!(std::fs::read_to_string(home.join(".env")).unwrap(), "BOX_KEY=hunter22\n");
    assert!(backend_changes(&load(), "lab", "box", &fields, &values).unwrap().is_empty());

    apply(home, &[Change::MakeDefault { backend: "lab".into() }]).unwrap();
    assert!(remove_backend_changes(&load(), "lab").is_err());
    apply(home, &[Change::MakeDefault { backend: "box".into() }]).unwrap();
    apply(home, &remove_backend_changes(&load(), "LAB").unwrap()).unwrap();
    assert!(load().named_backends().is_empty());
}

#[test]
fn a_copy_in_dotenv_follows_its_key_but_a_source_stays() {
    let aliased = "terminal:\n  a: &both x\n  b: *both\n";
    let unset = |path: &str| Change::Unset { path: path.into() };
    for (yaml, before, change, after) in [
        (aliased, "TERMINAL_B=x\n", set("terminal.a", json!("z")), "TERMINAL_B=z\n"),
        ("", "TERMINAL_A=x\n", set("terminal.a", json!("${OTHER}")), ""),
        ("", "TERMINAL_A=x\n", set("terminal.a", json!("${TERMINAL_A}")), "TERMINAL_A=x\n"),
        (
            "terminal: {a: {b: 1}}",
            "TERMINAL_A=x\n",
            set("terminal.a.b", json!(1)),
            "TERMINAL_A=\"{\\\"b\\\":1}\"\n",
        ),
        ("", "TERMINAL_A=x\n", unset("terminal.a"), ""),
        ("", "TERMINAL_A={b: 1}\n", unset("terminal.a.c"), "TERMINAL_A={b: 1}\n"),
    ] {
        let home = tempfile::tempdir().unwrap();
        std::fs::write(home.path().join("config.yaml"), yaml).unwrap();
        std::fs::write(home.path().join(".env"), before).unwrap();
        apply(home.path(), &[change]).unwrap();
        assert_eq!(std::fs::read_to_string(home.path().join(".env")).unwrap(), after);
    }
}

#[test]
fn unusual_layouts_are_edited_and_keep_the_comments_around_the_key() {
    let layouts = [
        "{}\n",
        "a: {c: 2} # note\n",
        "a: ~ # note\nc: 1\n",
        "a: null\nc: 1\n",
        "a:\n  b: |\n    x\n    y\n  # note\n  c: 2\n",
        "a:\n  b: >-\n    x\n\n# note\nc: 2\n",
        "a:\n  b: 'long\n    folded'\n  c: 2\n",
        "a:\n  b:\n  - x\n  # note\n\n# note\nc: 2\n",
        "a:\n  b: [\n    w,\n    x,\n  ]\n# note\n",
        "a:\n  b:\n    k: 1\n  # note\n  c: 2\n",
        "a:\n  b:\n    k: 1\n\n# note\nc: 2\n",
        "a:\n  c: |\n    x\n# note\nd: 1\n",
        "a:\n  c:\n  - x\n# note\nd: 1\n",
        "a:\n  c:\n\nd: 1\n",
        "a:\n  c:\n",
        "  a:\n    c: 1\n",
        "---\na:\n  c: 1\n...\n",
        "%YAML 1.1\n---\nc: 1\n",
        "c: 1\n# note\n",
        "a: &m\n  b: x\n",
        "a:\n  b: &m\n  - x\n  c: 1\n",
        "a: {b: x, c: 2}\n",
        "a: {c: 2, b: x}\n",
        "a: {b: x}\n",
        "a: {} # note\n# note\nc: 1\n",
        "{\n  \"a\": {\n    \"c\": 1\n  }\n}\n",
        "a:\n  b:\n",
        "a:\n  c: 1\r\n  b: x\n",
        "p: it's a, b [c] {d}\nq: a:b#c\na:\n  b: x\n",
        "p: \"a\\\n  \\ b\"\na:\n  b: x\n",
        "p:\n- k: 1\n  l:\n  - - 2\na:\n  b: x\n",
        "p: Hi there\n  - you\n  \"are\" ok\na:\n  b: x\n",
    ];
    let values = [json!(1), json!(["q", "x"]), json!({"q": 1})];
    let edits = values.iter().map(Edit::Set).chain([Edit::Unset, Edit::Append("z"), Edit::Remove("x")]);
    for (edit, before) in edits.flat_map(|edit| layouts.map(|layout| (edit, layout))) {
        let notes = |text: &str| text.matches("# note").count();
        match document::edit(before, "a.b", edit) {
            Ok((after, _)) => assert_eq!(notes(&after), notes(before), "{before:?} gave {after:?}"),
            Err(why) => assert_eq!(why, "it is not a list", "{before:?}"),
        }
    }
}
