//! A shell's blueprint: start, one module, return. Building a new one and mending an edited one are the same
//! step, on untyped JSON so that what we do not know survives.

use serde_json::{Map, Value, json};

use crate::failure::{Result, failure};

const START: &str = "scenario-service:StartSubscenario";
const RETURN: &str = "scenario-service:ReturnData";
pub const E2B_MODULE: &str = "e2b:RunE2BSandbox";

/// In `mapper` and `returns`, `{{START.` and `MODULE.` stand for ids that an edit may change.
pub struct Shape {
    pub name: &'static str,
    pub module: &'static str,
    version: u32,
    parameters: Value,
    mapper: Value,
    returns: &'static str,
    /// Beyond the five common ones.
    more_inputs: &'static [(&'static str, &'static str)],
}

impl Shape {
    fn bound(
        name: &'static str,
        module: &'static str,
        connection: u64,
        mapper: Value,
        returns: &'static str,
    ) -> Self {
        let parameters = json!({"__IMTCONN__": connection});
        Self { name, module, version: 4, parameters, mapper, returns, more_inputs: &[] }
    }

    pub fn on_e2b(connection: u64) -> Self {
        let fields = ["execLanguage", "inputFormat", "code", "dependencies", "timeoutSeconds"];
        let mapper: Map<_, _> = fields
            .iter()
            .map(|field| (field.to_string(), format!("{{{{START.qs.{field}}}}}").into()))
            .collect();
        // Make's verifier wants the first binding, and the module reads only the second.
        let parameters = json!({"__IMTCONN__": connection, "account": connection});
        let shape =
            Self::bound("Hermes E2B Code Shell", E2B_MODULE, connection, mapper.into(), "{{MODULE.logs}}");
        Self { version: 0, parameters, ..shape }
    }

    pub fn on_runner(url: &str) -> Self {
        let mapper = json!({
            "url": url, "method": "post", "contentType": "json", "inputMethod": "jsonString",
            "jsonStringBodyContent": "{{START.body}}", "parseResponse": true, "stopOnHttpError": true,
            "allowRedirects": false, "shareCookies": false, "requestCompressedContent": true,
        });
        Self {
            parameters: json!({"authenticationType": "noAuth", "tlsType": "", "proxyKeychain": ""}),
            more_inputs: &[
                ("codePath", "text"),
                ("language", "text"),
                ("entrypoint", "text"),
                ("input", "any"),
                ("mode", "text"),
                ("timeoutMs", "number"),
            ],
            ..Self::bound("Hermes E2B Runner Code Shell", "http:MakeRequest", 0, mapper, "{{MODULE.data}}")
        }
    }

    /// Each with its role in the key `drive_ROLE_scenario`. Drive's content is outside its API module's reach.
    pub fn on_drive(connection: u64) -> [(&'static str, Self); 3] {
        let api = json!({
            "url": "{{START.path}}", "method": "{{START.method}}", "headers": "{{START.header}}", "qs": "{{START.qs}}",
            "body": "{{START.body}}",
        });
        let read = json!({"select": "map", "file": "{{START.qs.file}}"});
        let write = json!({
            "select": "map", "changeContent": true, "file": "{{START.qs.file}}", "filename": "{{START.qs.filename}}",
            "data": "{{toBinary(START.qs.content; \"base64\")}}",
        });
        let shell = |name, module, mapper, returns| Self::bound(name, module, connection, mapper, returns);
        [
            ("api", shell("Hermes Drive API Shell", "google-drive:makeApiCall", api, "{{MODULE.body}}")),
            (
                "read",
                shell("Hermes Drive Read Shell", "google-drive:getAFile", read, "{{base64(MODULE.data)}}"),
            ),
            ("write", shell("Hermes Drive Write Shell", "google-drive:updateAFile", write, "{{MODULE.id}}")),
        ]
    }

    pub fn interface(&self) -> Value {
        let generic =
            [("path", "text"), ("method", "text"), ("header", "any"), ("qs", "any"), ("body", "any")];
        let inputs = generic
            .iter()
            .chain(self.more_inputs)
            .map(|(name, kind)| json!({"name": name, "type": kind, "required": false, "label": name}));
        json!({"input": inputs.collect::<Vec<_>>(), "output": [{"name": "data", "type": "any"}]})
    }

    pub fn build(&self) -> Result<Value> {
        let interface = self.interface();
        let module = |id: u32, name: &str, version: u32, mut metadata: Value| {
            metadata["designer"] = json!({"x": (id - 2) * 300, "y": 0});
            json!({"id": id, "module": name, "version": version, "parameters": {}, "mapper": {}, "metadata": metadata})
        };
        let flow = [
            module(2, START, 2, json!({"restore": {}, "interface": interface["input"]})),
            module(3, self.module, self.version, json!({})),
            module(4, RETURN, 2, json!({"expect": interface["output"]})),
        ];
        let mut blueprint = json!({"name": self.name, "flow": flow, "metadata": {"version": 1}});
        self.mend(&mut blueprint).map(|_| blueprint)
    }

    /// Gives one line for each value that it changed.
    pub fn mend(&self, blueprint: &mut Value) -> Result<Vec<String>> {
        let foreign = || {
            failure!(
                "The scenario is not just a start, {} and a return. Mend it in Make, or run `make setup` for a new one.",
                self.module
            )
        };
        let mut flow = flow_of(blueprint).clone();
        let [start, middle, end] = flow.as_array_mut().map(Vec::as_mut_slice).ok_or_else(foreign)? else {
            return Err(foreign());
        };
        if start["module"] != START || middle["module"] != self.module || end["module"] != RETURN {
            return Err(foreign());
        }
        let mapper = self.mapper.to_string().replace("START.", &format!("{}.", start["id"]));
        let returns = json!({"data": self.returns.replace("MODULE.", &format!("{}.", middle["id"]))});
        let mut changes = Vec::new();
        // An operator may have given the runner's module a key of their own.
        if middle["parameters"]["apiKeyKeychain"].is_null() {
            changes.extend(assign(middle, "parameters", &self.parameters));
        }
        changes.extend(assign(middle, "mapper", &serde_json::from_str(&mapper).map_err(|_| foreign())?));
        changes.extend(assign(end, "mapper", &returns));
        let whole = blueprint.as_object_mut().ok_or_else(foreign)?;
        whole.remove("subflows");
        whole.insert("flow".into(), flow);
        Ok(changes)
    }
}

/// An export from Make's editor may keep the modules one level down.
fn flow_of(blueprint: &Value) -> &Value {
    if blueprint["flow"][0].is_null() { &blueprint["subflows"][0]["flow"] } else { &blueprint["flow"] }
}

/// The connection that the middle module is bound to, either way.
pub fn connection_of(blueprint: &Value) -> Option<u64> {
    let parameters = &flow_of(blueprint)[1]["parameters"];
    parameters["account"].as_u64().or(parameters["__IMTCONN__"].as_u64())
}

/// `module` is an object.
fn assign(module: &mut Value, section: &str, wanted: &Value) -> Vec<String> {
    let name = module["module"].as_str().unwrap_or_default().to_owned();
    let mut values = module[section].as_object().cloned().unwrap_or_default();
    let differing = wanted.as_object().into_iter().flatten().filter_map(|(key, value)| {
        let old = values.insert(key.clone(), value.clone()).unwrap_or_default();
        (old != *value).then(|| format!("{name} {section}.{key}: {old} → {value}"))
    });
    let changes = differing.collect();
    module[section] = values.into();
    changes
}
