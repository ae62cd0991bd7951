//! Finds or builds the shells and their connection, and mends what an edit in Make has broken.

use reqwest::Method;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::blueprint::{E2B_MODULE, Shape, connection_of};
use super::{CodeShell, Make};
use crate::failure::{Result, bail, failure};
use crate::http::{Effect, Fault, Tolerate, items, segment};

const APP: &str = "e2b";

pub enum Provisioned {
    Connection(u64),
    /// The person must type the key into Make. `page` is known only when the request is new.
    Requested {
        id: String,
        page: Option<String>,
    },
}

/// What is wrong with a shell, and its blueprint as it should be.
pub struct Diagnosis {
    pub scenario: u64,
    pub faults: Vec<String>,
    blueprint: Value,
    interface: Value,
}

impl Make {
    /// Reuses a working E2B connection, or else asks for one, once.
    pub async fn connection(&self, saved: Option<u64>, request: Option<String>) -> Result<Provisioned> {
        let path = format!("/credential-requests/apps/{APP}/0/modules-with-credentials");
        let modules = self.service.look_up::<Value>("look up the E2B app", &path).await;
        let declared =
            modules.ok().and_then(|reply| Some(reply["appModules"][0]["type"].as_str()?.to_owned()));
        let kinds: Vec<&str> =
            declared.as_deref().unwrap_or(APP).trim_start_matches("account:").split(',').collect();
        let mut candidates = self.list("connections").await?;
        candidates.retain(|each| kinds.iter().any(|kind| each["accountName"] == *kind));
        candidates.sort_by_key(|each| each["id"].as_u64() != saved);
        for id in candidates.iter().filter_map(|each| each["id"].as_u64()) {
            let tested = self.post("test a connection", &format!("/connections/{id}/test"), json!({})).await;
            if Some(id) == saved || tested.is_ok_and(|reply| reply["verified"] == true) {
                return Ok(Provisioned::Connection(id));
            }
        }
        if let Some(id) = request {
            let path = format!("/credential-requests/requests/{}/detail", segment(&id));
            let reply = self.service.look_up::<Value>("follow the request", &path).await;
            let is_open = |reply: Value| reply["requestDetail"]["credentials"][0]["state"] != "declined";
            if reply.none_if(Fault::is_not_found)?.is_some_and(is_open) {
                return Ok(Provisioned::Requested { id, page: None });
            }
        }
        let body = json!({
            "teamId": self.team,
            "name": "E2B for Hermes",
            "description": "Enter the bare E2B API key, which starts with e2b_. Not an sk_e2b_ access token, and no Bearer or quotes.",
            "credentials": [{"appName": APP, "appVersion": 0, "appModules": [E2B_MODULE.rsplit(':').next()]}],
        });
        let reply = self.post("request an E2B connection", "/credential-requests/actions/create", body).await;
        let reply = reply.map_err(|Fault { failure, .. }| {
            let page = format!("{}/{}/connections", self.site, self.team);
            failure!("{failure} Or add an E2B connection yourself at {page}, then run this again.")
        })?;
        let text = |value: &Value| value.as_str().map(String::from);
        Ok(Provisioned::Requested {
            id: text(&reply["request"]["id"]).unwrap_or_default(),
            page: text(&reply["publicUri"]),
        })
    }

    pub async fn provide_code_shell(
        &self,
        connection: Option<u64>,
        runner_url: Option<&str>,
        saved: Option<u64>,
    ) -> Result<Diagnosis> {
        let shape =
            runner_url.map_or_else(|| Shape::on_e2b(connection.unwrap_or_default()), Shape::on_runner);
        self.provide(&shape, connection, saved).await
    }

    pub async fn provide_drive_shells(&self, connection: u64) -> Result<Vec<(&'static str, Diagnosis)>> {
        let mut shells = Vec::new();
        for (role, shape) in Shape::on_drive(connection) {
            shells.push((role, self.provide(&shape, Some(connection), None).await?));
        }
        Ok(shells)
    }

    /// A new scenario is ready. One that was there already is only diagnosed, as others may be using it.
    async fn provide(&self, shape: &Shape, connection: Option<u64>, saved: Option<u64>) -> Result<Diagnosis> {
        let mut candidates = self.list("scenarios").await?;
        let uses_e2b =
            |each: &Value| shape.module == E2B_MODULE && items(&each["usedPackages"]).any(|app| app == APP);
        candidates
            .retain(|each| each["id"].as_u64() == saved || each["name"] == shape.name || uses_e2b(each));
        candidates.sort_by_key(|each| each["id"].as_u64() != saved);
        for scenario in candidates.iter().filter_map(|each| each["id"].as_u64()) {
            let blueprint = self.blueprint(scenario).await?;
            let is_bound_alike = connection_of(&blueprint).is_none_or(|bound| Some(bound) == connection);
            if is_bound_alike && shape.mend(&mut blueprint.clone()).is_ok() {
                return self.diagnose(scenario, shape, blueprint).await;
            }
        }
        let (blueprint, interface) = (shape.build()?, shape.interface());
        let body = json!({
            "teamId": self.team, "blueprint": blueprint.to_string(), "scheduling": r#"{"type":"on-demand"}"#,
            "metadata": specs(&interface),
        });
        let created = self.post("create the scenario", "/scenarios?confirmed=true", body).await?;
        let scenario = created["scenario"]["id"]
            .as_u64()
            .ok_or_else(|| failure!("Make gave the new scenario no id."))?;
        self.put_to_work(scenario, &interface).await?;
        self.diagnose(scenario, shape, self.blueprint(scenario).await?).await
    }

    /// `rest` follows the scenario's own path.
    async fn read(&self, step: &str, scenario: u64, rest: &str) -> Result<Value> {
        Ok(self.service.look_up(step, &format!("/scenarios/{scenario}{rest}")).await?)
    }

    async fn patch(&self, step: &str, scenario: u64, rest: &str, body: Value) -> Result<Value> {
        let request = self.service.request(Method::PATCH, &format!("/scenarios/{scenario}{rest}"));
        Ok(self.service.call(step, Effect::Repeatable, request.json(&body)).await?)
    }

    async fn blueprint(&self, scenario: u64) -> Result<Value> {
        Ok(self.read("read the scenario", scenario, "/blueprint").await?["response"]["blueprint"].clone())
    }

    async fn diagnose(&self, scenario: u64, shape: &Shape, mut blueprint: Value) -> Result<Diagnosis> {
        let (mut faults, interface) = (shape.mend(&mut blueprint)?, shape.interface());
        let deployed = self.read("read the interface", scenario, "/interface").await?;
        for side in ["input", "output"] {
            for name in items(&interface[side]).map(|field| &field["name"]) {
                if !items(&deployed["interface"][side]).any(|field| field["name"] == *name) {
                    faults.push(format!("interface {side} {name}: missing → added"));
                }
            }
        }
        if self.read("read the scenario", scenario, "").await?["scenario"]["isActive"] != true {
            faults.push("scenario: off → on".into());
        }
        Ok(Diagnosis { scenario, faults, blueprint, interface })
    }

    pub async fn repair(&self, Diagnosis { scenario, blueprint, interface, .. }: &Diagnosis) -> Result<()> {
        self.switch(*scenario, "stop", "not running").await?;
        let body = json!({"blueprint": blueprint.to_string(), "metadata": specs(interface)});
        self.patch("update the scenario", *scenario, "?confirmed=true", body).await?;
        self.put_to_work(*scenario, interface).await
    }

    async fn put_to_work(&self, scenario: u64, interface: &Value) -> Result<()> {
        self.patch("set the interface", scenario, "/interface", json!({"interface": interface})).await?;
        self.switch(scenario, "start", "already running").await
    }

    async fn switch(&self, scenario: u64, verb: &str, already: &str) -> Result<()> {
        let (step, path) = (format!("{verb} the scenario"), format!("/scenarios/{scenario}/{verb}"));
        let reply = self.post(&step, &path, json!({})).await;
        reply.none_if(|fault| fault.failure.message.contains(already)).map(drop)
    }
}

fn specs(interface: &Value) -> Value {
    json!({"input_spec": interface["input"], "output_spec": interface["output"]})
}

impl CodeShell {
    pub async fn diagnose(&self) -> Result<Diagnosis> {
        let blueprint = self.make.blueprint(self.scenario).await?;
        let shape = match &self.runner_url {
            Some(url) => Shape::on_runner(url),
            None => Shape::on_e2b(self.bound_connection(&blueprint)?),
        };
        self.make.diagnose(self.scenario, &shape, blueprint).await
    }

    /// The key goes to Make, and is kept nowhere else.
    pub async fn set_key(&self, key: &SecretString) -> Result<()> {
        let connection = self.bound_connection(&self.make.blueprint(self.scenario).await?)?;
        let make = Make { service: self.make.service.clone().hiding(key), ..self.make.clone() };
        let path = format!("/connections/{connection}/set-data");
        make.post("store the key", &path, json!({"apiKey": key.expose_secret()})).await?;
        Ok(())
    }

    fn bound_connection(&self, blueprint: &Value) -> Result<u64> {
        let unbound =
            || failure!(NeedsSetup, "The scenario has no E2B connection. Run `hermes-sandbox make setup`.");
        connection_of(blueprint).or(self.connection).ok_or_else(unbound)
    }
}

/// An E2B API key, without what tends to be pasted around one.
pub fn tidy_key(pasted: &str) -> Result<SecretString> {
    let is_wrapping = |character: char| character.is_whitespace() || "\"'`“”‘’".contains(character);
    let bare = pasted.trim_matches(is_wrapping);
    let bare = bare.strip_prefix("Bearer ").or(bare.strip_prefix("bearer ")).unwrap_or(bare);
    let bare = bare.trim_matches(is_wrapping);
    if bare.starts_with("sk_e2b_") {
        bail!(
            "That is an E2B access token (sk_e2b_), the wrong kind. Copy the API key, which starts with e2b_."
        );
    }
    if !bare.starts_with("e2b_") || bare.contains(char::is_whitespace) {
        bail!("That is not an E2B API key, which starts with e2b_. Nothing was changed.");
    }
    Ok(bare.into())
}
