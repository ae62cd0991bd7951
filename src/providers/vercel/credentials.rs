//! Which Vercel project to use, and with which token. The order is that of Vercel's SDK.

use std::path::Path;

use secrecy::SecretString;

use crate::config::Settings;
use crate::failure::{Failure, Result};
use crate::providers::cloud::{claims, has_expired};

pub struct Credentials {
    pub token: SecretString,
    pub is_oidc: bool,
    pub team: String,
    pub project: String,
}

impl Credentials {
    pub fn read(settings: &Settings) -> Result<Self> {
        let (team, project) = (settings.variable("VERCEL_TEAM_ID"), settings.variable("VERCEL_PROJECT_ID"));
        let read = |path: String| match std::fs::read_to_string(&path) {
            Ok(text) => Ok(text.trim().into()),
            Err(error) => Err(Failure::file("read VERCEL_OIDC_TOKEN_FILE,", Path::new(&path), &error)),
        };
        let oidc = settings.secret("VERCEL_OIDC_TOKEN").map(Ok);
        if let Some(token) =
            oidc.or_else(|| settings.variable("VERCEL_OIDC_TOKEN_FILE").map(read)).transpose()?
        {
            return Self::from_oidc(token, team.zip(project));
        }
        match (settings.secret("VERCEL_TOKEN"), team, project) {
            (Some(token), Some(team), Some(project)) => Ok(Self { token, is_oidc: false, team, project }),
            (token, team, project) => {
                let names = ["VERCEL_TOKEN", "VERCEL_TEAM_ID", "VERCEL_PROJECT_ID"];
                let absent = names.into_iter().zip([token.is_none(), team.is_none(), project.is_none()]);
                let absent: Vec<_> =
                    absent.filter_map(|(name, is_absent)| is_absent.then_some(name)).collect();
                Err(Failure::needs_setup(format!(
                    "Vercel needs {}, or else VERCEL_OIDC_TOKEN. Run `hermes-sandbox setup`.",
                    absent.join(", ")
                )))
            }
        }
    }

    fn from_oidc(token: SecretString, ids: Option<(String, String)>) -> Result<Self> {
        let claims = claims(&token);
        let claim = |name: &str| claims[name].as_str().map(String::from);
        let fault = match ids.or_else(|| claim("owner_id").zip(claim("project_id"))) {
            _ if has_expired(&claims) => "has expired",
            None => "names no team and project",
            Some((team, project)) => return Ok(Self { token, is_oidc: true, team, project }),
        };
        Err(Failure::needs_setup(format!(
            "VERCEL_OIDC_TOKEN {fault}. Get a new one with `vercel env pull`, or unset it to use VERCEL_TOKEN."
        )))
    }
}
