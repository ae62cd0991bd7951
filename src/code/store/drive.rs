//! `/Hermes/Code/` on Google Drive, reached through three of Make's shells, so that we hold no Google login.

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::Store;
use crate::code::make::{self, Make};
use crate::config::{Config, Env};
use crate::failure::{Failure, Result, bail, failure};
use crate::http::segment;

const FOLDER: &str = "application/vnd.google-apps.folder";

pub struct Drive {
    make: Make,
    files: String,
    api: u64,
    reader: u64,
    writer: u64,
}

struct Item {
    id: String,
    name: String,
    is_folder: bool,
}

impl Drive {
    pub fn open(config: &Config, env: &Env) -> Result<Self> {
        let scenario = |role: &str| {
            make::saved_id(config, &format!("code.drive_{role}_scenario"))?.ok_or_else(|| {
                failure!(
                    NeedsSetup,
                    "Drive storage is not set up. Run `hermes-sandbox make setup --drive-connection ID`."
                )
            })
        };
        let prefix = config.text("hermes_sandbox.code.drive_prefix")?.unwrap_or_else(|| "/v3".into());
        let (api, reader, writer) = (scenario("api")?, scenario("read")?, scenario("write")?);
        Ok(Self { make: Make::connect(config, env)?, files: format!("{prefix}/files"), api, reader, writer })
    }

    async fn children(&self, parent: &str, name: Option<&str>) -> Result<Vec<Item>> {
        let literal = |text: &str| format!("'{}'", text.replace('\\', r"\\").replace('\'', r"\'"));
        let named = name.map(|name| format!(" and name={}", literal(name))).unwrap_or_default();
        let query = format!("{} in parents{named} and trashed=false", literal(parent));
        let (mut items, mut page) = (Vec::new(), Value::Null);
        loop {
            let qs = [("q", query.as_str()), ("fields", "nextPageToken,files(id,name,mimeType)")];
            let qs = make::pairs(qs.into_iter().chain(page.as_str().map(|token| ("pageToken", token))));
            let request = json!({"path": self.files, "method": "GET", "header": [], "qs": qs, "body": null});
            let reply = self.make.ask(self.api, request).await?;
            let files = reply["files"].as_array().ok_or_else(|| unexpected("a listing"))?;
            items.extend(files.iter().filter_map(|file| {
                let (id, name) = (file["id"].as_str()?.into(), file["name"].as_str()?.into());
                Some(Item { id, name, is_folder: file["mimeType"] == FOLDER })
            }));
            if !reply["nextPageToken"].is_string() || reply["nextPageToken"] == page {
                return Ok(items);
            }
            page = reply["nextPageToken"].clone();
        }
    }

    async fn child(&self, parent: &str, name: &str) -> Result<Option<Item>> {
        let mut found = self.children(parent, Some(name)).await?;
        if found.len() > 1 {
            bail!(
                "Drive has several items named {name} in one folder, on the way to an artifact. Rename one."
            );
        }
        Ok(found.pop())
    }

    /// With `creates_folders`, what is missing of `path` is made as folders.
    async fn find(&self, path: &str, creates_folders: bool) -> Result<Option<Item>> {
        let mut item = Item { id: "root".into(), name: String::new(), is_folder: true };
        for name in ["Hermes", "Code"].into_iter().chain(path.split('/').filter(|name| !name.is_empty())) {
            if !item.is_folder {
                return Ok(None);
            }
            item = match self.child(&item.id, name).await? {
                Some(found) => found,
                None if creates_folders => self.create(&item.id, name, FOLDER).await?,
                None => return Ok(None),
            };
        }
        Ok(Some(item))
    }

    async fn send(&self, method: &str, path: &str, body: Value) -> Result<Value> {
        let header = make::pairs([("Content-Type", "application/json")]);
        let request =
            json!({"path": path, "method": method, "header": header, "qs": [], "body": body.to_string()});
        self.make.ask(self.api, request).await
    }

    async fn create(&self, parent: &str, name: &str, mime_type: &str) -> Result<Item> {
        let body = json!({"name": name, "parents": [parent], "mimeType": mime_type});
        let created = self.send("POST", &self.files, body).await?;
        let id = created["id"].as_str().ok_or_else(|| unexpected("an id"))?;
        Ok(Item { id: id.into(), name: name.into(), is_folder: mime_type == FOLDER })
    }

    async fn upload(&self, file: &Item, content: &str) -> Result<()> {
        let qs = json!({"file": file.id, "filename": file.name, "content": BASE64_STANDARD.encode(content)});
        self.make.ask(self.writer, json!({"qs": qs})).await.map(drop)
    }

    /// A file is made empty and filled by a second call, so it has a hidden name until it is whole.
    /// A retry reuses the hidden file.
    async fn add(&self, folder: &str, name: &str, content: &str) -> Result<()> {
        let hidden = format!(".{name}.draft");
        let draft = match self.children(folder, Some(&hidden)).await?.pop() {
            Some(left) => left,
            None => self.create(folder, &hidden, "text/plain").await?,
        };
        self.upload(&draft, content).await?;
        self.send("PATCH", &format!("{}/{}", self.files, segment(&draft.id)), json!({"name": name}))
            .await
            .map(drop)
    }
}

fn unexpected(wanted: &str) -> Failure {
    failure!(
        "A Drive shell did not return {wanted}. Run `hermes-sandbox make setup --drive-connection ID` again."
    )
}

#[async_trait]
impl Store for Drive {
    async fn list(&self, folder: &str) -> Result<Vec<String>> {
        let root = self.find(folder, false).await?.filter(|root| root.is_folder);
        let (mut files, mut pending) =
            (Vec::new(), Vec::from_iter(root.map(|root| (root.id, String::new()))));
        while let Some((id, prefix)) = pending.pop() {
            for item in self.children(&id, None).await?.into_iter().filter(|item| !item.name.starts_with('.'))
            {
                if item.is_folder {
                    pending.push((item.id, format!("{prefix}{}/", item.name)));
                } else {
                    files.push(format!("{prefix}{}", item.name));
                }
            }
        }
        files.sort();
        Ok(files)
    }

    async fn read(&self, path: &str) -> Result<Option<String>> {
        let Some(file) = self.find(path, false).await?.filter(|file| !file.is_folder) else {
            return Ok(None);
        };
        let encoded = self.make.ask(self.reader, json!({"qs": {"file": file.id}})).await?;
        let text =
            encoded.as_str().and_then(|text| String::from_utf8(BASE64_STANDARD.decode(text).ok()?).ok());
        text.map(Some).ok_or_else(|| unexpected("text"))
    }

    async fn write(&self, path: &str, content: &str) -> Result<()> {
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
        let taken = || failure!("{path} cannot be a file on Drive. Choose another path.");
        let folder = self.find(folder, true).await?.filter(|folder| folder.is_folder).ok_or_else(taken)?;
        match self.child(&folder.id, name).await? {
            Some(found) if found.is_folder => Err(taken()),
            Some(file) => self.upload(&file, content).await,
            None => self.add(&folder.id, name, content).await,
        }
    }
}
