//! While a job runs, its writes cannot be told from the person's. Theirs must not be swept up.

use serde_json::json;

use super::coverage::sql;
use crate::support::Mcp;
use crate::support::backends::local;

const IDLE_JOB: &str = "sleep 600 >/dev/null 2>&1 &";

#[test]
fn a_range_only_brings_back_what_went_during_a_job() {
    let scratch = local();
    scratch.by_hand("echo 1 > own; echo 1 > doomed");
    let script = "(until [ -e ../go ]; do sleep 0.05; done; rm doomed) & touch made";
    let job =
        scratch.exec(&["--json", "--session", "s"], script).json()["job_id"].as_str().unwrap().to_owned();
    scratch.by_hand("echo mine > own; touch ../go");
    let ended = scratch.run(["jobs", "output", "--follow", "--json", &job]).success().json();
    assert!(ended["outcome"]["loss"].as_str().unwrap().contains("doomed"), "{ended}");
    scratch.undo(&["--session", "s"]).says(&["own: it changed while a job ran"]);
    assert_eq!(scratch.texts(), "doomed=1 own=mine");
}

#[test]
fn undoing_a_run_that_left_a_job_keeps_the_persons_later_edits() {
    for is_named in [true, false] {
        let scratch = local();
        scratch.by_hand("echo 1 > work; echo 1 > main");
        let run = scratch.change(&format!("rm work; {IDLE_JOB}"));
        scratch.by_hand("echo mine > main; echo mine > new");
        scratch.undo(Vec::from_iter(is_named.then_some(run.as_str())).as_slice()).success();
        assert_eq!(scratch.texts(), "main=mine new=mine work=1");

        let meanwhile =
            scratch.listing(&["changes"]).into_iter().find(|change| change["is_job"] == true).unwrap();
        scratch.undo(&[meanwhile["id"].as_str().unwrap()]).says(&["A job was running"]);
        assert_eq!(scratch.texts(), "main=1 work=1");
    }
}

#[test]
#[ignore = "needs the python rig: run tests/run"]
fn an_old_journal_or_ref_never_comes_back_alone() {
    let scratch = local().with_git();
    scratch.by_hand(&sql(
        "pragma journal_mode = wal; create table t(a); insert into t values (1)",
        "os._exit(0)",
    ));
    scratch.by_hand("git commit -qm one --allow-empty");
    scratch.unasked(&["--session", "s"], IDLE_JOB);
    scratch.by_hand(&sql("insert into t values (2)", "db.close()"));
    scratch.by_hand("git commit -qm two --allow-empty; git gc -q");
    scratch
        .undo(&["--session", "s"])
        .fails(1, &["app.db: it changed while a job ran", ".git: it changed while"]);
    assert_eq!(
        scratch.by_hand(&sql("", "print(db.execute('select * from t').fetchall())")),
        "[(1,), (2,)]\n"
    );
    assert_eq!(scratch.by_hand("git log --format=%s"), "two\none\n");
}

#[test]
fn an_agent_undoes_nothing_that_the_person_or_their_job_may_have_done() {
    let scratch = local();
    scratch.write("secret", "1");
    let mut mcp = Mcp::start(&scratch);
    mcp.call("run_command", json!({"command": IDLE_JOB}));
    scratch.by_hand("rm secret");
    mcp.fails("undo_change", json!({}), "nothing to undo");
    scratch.change(IDLE_JOB);
    mcp.call("run_command", json!({"command": "touch made"}));
    mcp.fails("undo_change", json!({}), "only its own runs");
    assert_eq!(scratch.texts(), "made=");
}

#[test]
fn undoing_a_run_brings_back_what_its_job_deleted() {
    let scratch = local();
    scratch.write("old.o", "1");
    let run = scratch.change("touch made; (until [ -e ../go ]; do sleep 0.05; done; rm old.o) &");
    scratch.write("../go", "");
    scratch.run(["jobs", "output", "--follow", &run]).success();
    scratch.undo(&[&run]).success();
    assert_eq!(scratch.texts(), "old.o=1");
}
