//! Which Vercel project to use, and with which token. The order is that of Vercel's SDK.

use std::path::Path;

use secrecy::SecretString;

use crate::config::Settings;
use crate::failure::{Failure, Result, failure};
use crate::providers::cloud::{claims, has_expired};

const OIDC_TOKEN: &str = "VERCEL_OIDC_TOKEN";
const OIDC_FILE: &str = "VERCEL_OIDC_TOKEN_FILE";

pub struct Credentials {
    pub token: SecretString,
    pub is_oidc: bool,
    pub team: String,
    pub project: String,
}

impl Credentials {
    pub fn read(settings: &Settings) -> Result<Self> {
        let (team, project) = (settings.variable("VERCEL_TEAM_ID"), settings.variable("VERCEL_PROJECT_ID"));
        if let Some(token) = settings.secret(OIDC_TOKEN) {
            return Self::from_oidc(OIDC_TOKEN, token, team.zip(project));
        }
        if let Some(path) = settings.variable(OIDC_FILE) {
            let text = std::fs::read_to_string(&path)
                .map_err(|error| Failure::file(&format!("read {OIDC_FILE},"), Path::new(&path), &error))?;
            return Self::from_oidc(OIDC_FILE, text.trim().into(), team.zip(project));
        }
        match (settings.secret("VERCEL_TOKEN"), team, project) {
            (Some(token), Some(team), Some(project)) => Ok(Self { token, is_oidc: false, team, project }),
            (token, team, project) => {
                let names = ["VERCEL_TOKEN", "VERCEL_TEAM_ID", "VERCEL_PROJECT_ID"];
                let absent = names.into_iter().zip([token.is_none(), team.is_none(), project.is_none()]);
                let absent: Vec<_> =
                    absent.filter_map(|(name, is_absent)| is_absent.then_some(name)).collect();
                Err(failure!(
                    NeedsSetup,
                    "Vercel needs {}, or else VERCEL_OIDC_TOKEN. Run `hermes-sandbox setup`.",
                    absent.join(", ")
                ))
            }
        }
    }

    fn from_oidc(variable: &str, token: SecretString, ids: Option<(String, String)>) -> Result<Self> {
        let claims = claims(&token);
        let claim = |name: &str| claims[name].as_str().map(String::from);
        let fault = match ids.or_else(|| claim("owner_id").zip(claim("project_id"))) {
            _ if has_expired(&claims) => "has expired",
            None => "names no team and project",
            Some((team, project)) => return Ok(Self { token, is_oidc: true, team, project }),
        };
        Err(failure!(
            NeedsSetup,
            "The token in {variable} {fault}. Get a new one with `vercel env pull`, or unset {variable} to \
             use VERCEL_TOKEN."
        ))
    }
}
