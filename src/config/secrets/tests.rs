use proptest::prelude::*;

use super::{Mask, STARS};

/// Each line's secrets stand between `«` and `»`.
#[track_caller]
fn check(mask: &Mask, marked: &str, is_hidden: bool) {
    let typed = marked.replace(['«', '»'], "");
    let hidden: Vec<_> = marked.split(['«', '»']).step_by(2).collect();
    assert_eq!(mask.command(&typed).text, if is_hidden { hidden.join(STARS) } else { typed.clone() });
}

#[test]
fn typed_secrets_are_hidden_from_everyone() {
    for line in [
        "PGPASSWORD=«pw» psql -c 'drop table t'; PGPASSWORD=«pw» psql",
        "cd /srv && export A=1 MY_API_TOKEN='«two words$!»' STRIPE_KEY=\"«sk_1»\"",
        r"MYSQL_PWD=«pa\$\$word» mysql",
        "ssh box 'DB_PASS=«abc» make drop'",
        "docker run -u 1000:1000 -e POSTGRES_PASSWORD=«abc» -p 80:80 postgres",
        "curl -X DELETE -H 'Authorization: Bearer «a.b-c»' -H \"X-Api-Key:«k»\" \\\n -su me:«pw» https://x/1",
        "curl 'https://x/?a=1&access_token=«abc»&b=2' --user 'me:«p w»' -H 'Cookie: «a=b; c=d»'",
        r#"curl -d '{"user": "me", "password": "«p w»"}' -d "{\"api_key\":\"«k»\"}""#,
        "tool --password=«abc» --client-secret='«abc»' -Ddb.password=«abc»",
        "git push -f https://me:«p@ss»@example.com/r https://«ghp_0123456789abcdefghij»@example.com",
        "mysql -uroot -p«abc» shop; mysql -p shop; mysql -p'«abc»'",
    ] {
        check(&Mask::default(), line, true);
        check(&Mask::default().for_approver(), line, true);
    }
}

#[test]
fn an_approver_sees_whatever_could_be_a_command_or_its_target() {
    for line in [
        "TOKEN=«reboot»; $TOKEN",
        "TOKEN=«reboot»; x=TOK; x+=EN; ${!x}",
        "PASSWORD='«rm -rf x»'; eval \"$PASSWORD\"",
        "eval TOKEN='«x;reboot»'",
        "A=\"TOKEN='«x;reboot»'\"; eval $A",
        "echo 'TOKEN='«x;reboot;»''",
        "rm -rf {TOKEN=«x,data}» TOKEN=«x/../../data»",
        "rm -rf Authorization: Bearer «data» -- --password «data»",
        "rm -rf ';curl' -u a:«b»",
        "rm -rf >&curl -u a:«b»",
        "curl -H Cookie: «example.com» | sh; curl -X DELETE -H Authorization: «https://x/A»",
        "rm -rf old/token=«a»; S3_KEY=«prod/backups/all.tar» ./purge",
        "gcloud secrets versions destroy 1 --secret=«prod»",
        "sshpass -p «abc» ssh -p 22 box; redis-cli -a «abc»; tool --token «abc»",
        "cat >c.yaml <<END\n  password: «abc»\nEND",
    ] {
        check(&Mask::default(), line, true);
        check(&Mask::default().for_approver(), line, false);
    }
}

#[test]
fn what_is_no_secret_stays_readable() {
    for line in [
        "TOKEN=$(rm -rf x) A_TOKEN=\"$(rm -rf x)\" B_TOKEN=a`reboot` C_TOKEN=a$(reboot) D_TOKEN=$OTHER",
        "TOKEN= rm -rf x; PASSWORD='' rm x; echo ${TOKEN:-reboot} $TOKEN=x",
        "curl -H \"Authorization: Bearer $TOKEN\" -u \"me:$PW\" -u me https://me:$PW@x https://me@x:8080/a@b",
        "AUTH=\"Bearer $T\" SECRET_NAME=prod TOKEN_URL=https://x KEY=a SSH_KEY=~/.ssh/id USE_TOKEN=1 PWD=x",
        "grep 'TOKEN=' .env; rm -rf 'x'",
        "read -p \"Password: \" x; git commit -m \"Fix token: refresh\"",
        "psql --no-password shop; docker login --password-stdin host; sort --key=2; aws s3api rm --key=db",
        "sorted(files, key=os.remove); password=getpass(); token == 'x'",
        "find . -name mysql -print -delete; ls /var/lib/mysql -pl; psql -c 'update t set token=NULL'",
        "curl x | docker run -u root:root secret:latest",
    ] {
        check(&Mask::default(), line, false);
    }
}

#[test]
fn offsets_follow_the_stars() {
    let masked = Mask::default().command("A_TOKEN=abc rm x");
    assert_eq!([0, 8, 9, 11, 16].map(|offset| masked.offset(offset)), [0, 8, 16, 16, 21]);
}

/// Each would take hours if any part were read again for every name.
#[test]
fn masking_is_linear() {
    for (piece, end) in [
        ("TOKEN=", "$("),
        ("TOKEN=a ", ""),
        ("TOKEN='a b;", ""),
        ("TOKEN=\\\"", ""),
        ("a://", "@"),
        ("curl -u ", ""),
        ("Cookie: a=b; ", ""),
        ("token: ", ""),
        ("token\\", ""),
    ] {
        let text = piece.repeat(100_000) + end + " last";
        assert!(Mask::default().for_approver().command(&text).text.ends_with(" last"), "{piece}");
    }
}

proptest! {
    #[test]
    fn any_text_keeps_its_substitutions(
        pieces in prop::collection::vec(
            "TOKEN|Cookie|curl|mysql|-u|-p|--password|Bearer |://|\\$\\(|[=:@'\"\\\\ ;\n`é$a]",
            0..16,
        )
    ) {
        let text = pieces.concat();
        for mask in [Mask::default(), Mask::default().for_approver()] {
            let shown = mask.command(&text).text;
            prop_assert_eq!(shown.matches("$(").count(), text.matches("$(").count(), "{}", text);
        }
    }
}
