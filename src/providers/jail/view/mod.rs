//! Works out what one jail shows, and keeps that up with the host and with its callers.

mod git_config;
mod git_settings;
mod mounted;
mod name_files;
pub mod pins;
mod settings;
mod site;
mod stand_ins;
mod survey;
pub mod system;
mod tools;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use pins::Pins;
use settings::Copier;
pub use site::{BASE_FOLDERS, Site};
use survey::Survey;
use tools::Tools;

use super::layout::{Layout, Place};
use super::lists::LISTS;
use super::paths;
use super::warden::Means;
use crate::config::Env;
use crate::config::network::SECRETS;
use crate::config::secrets::Mask;
use crate::failure::{Result, failed_to};
use crate::provider_api::{Context, Mount, SandboxSpec};
use crate::providers::git::upkeep_setting;
use crate::text::{some_of, visible};

pub struct View {
    folder: PathBuf,
    means: Means,
    /// Of every caller so far, as an earlier one's command may still be running.
    programs: BTreeSet<PathBuf>,
    /// The folders of which the kernel has made no overlay.
    not_overlaid: BTreeSet<PathBuf>,
    host: Option<HostPart>,
    pub pins: Pins,
}

/// All but the pins, which change far more often.
pub struct HostPart {
    pub site: Arc<Site>,
    pub unusable_variables: Vec<&'static str>,
    layout: Layout,
    inputs: Inputs,
    survey: Survey,
}

/// What it was worked out from, besides the host's files.
#[derive(PartialEq)]
struct Inputs {
    mounts: Vec<Mount>,
    listed: Vec<(PathBuf, bool)>,
    /// The caller's directory as its shell spells it, if that is not under the project's own path.
    linked_cwd: Option<PathBuf>,
    variables: Env,
    /// Of the view's two sets, which only grow.
    sizes: [usize; 2],
}

impl HostPart {
    pub fn mounts(&self) -> &[Mount] {
        &self.inputs.mounts
    }
}

impl View {
    pub fn new(folder: &Path, means: Means) -> Self {
        let (programs, not_overlaid, host, pins) = Default::default();
        Self { folder: folder.into(), means, programs, not_overlaid, host, pins }
    }

    pub fn host(&self) -> Option<&HostPart> {
        self.host.as_ref()
    }

    /// Without them, all is at its host path, and the jail's home is elsewhere than the person's.
    fn has_mounts(&self) -> bool {
        self.means == Means::Namespaces
    }

    /// The next update takes that in.
    pub fn do_without_overlays(&mut self, folders: Vec<PathBuf>) {
        self.not_overlaid.extend(folders);
    }

    /// For whoever starts the jail.
    pub fn notice(&self) -> Option<String> {
        let folders: Vec<_> = self.not_overlaid.iter().map(|folder| folder.to_string_lossy()).collect();
        (!folders.is_empty()).then(|| {
            format!(
                "No overlay can be made of {}, so the jail cannot change those tools, and its caches start empty. \
                 Overlays need a local disk under {}.",
                visible(&some_of(&folders, 3)),
                self.folder.ancestors().nth(3).unwrap_or(&self.folder).display()
            )
        })
    }

    fn inputs(&self, context: &Context, spec: &SandboxSpec) -> Result<Inputs> {
        let cwd = context.settings.env().get("PWD").map(PathBuf::from);
        Ok(Inputs {
            linked_cwd: cwd
                .filter(|cwd| spec.project.as_ref().is_some_and(|project| !cwd.starts_with(project))),
            mounts: spec.plan.mounts.clone(),
            listed: paths::listed(&context.settings)?,
            variables: moving_variables(context.settings.env()),
            sizes: [self.programs.len(), self.not_overlaid.len()],
        })
    }

    pub fn has_other_inputs(&self, context: &Context, spec: &SandboxSpec) -> Result<bool> {
        Ok(self.host.as_ref().map(|host| &host.inputs) != Some(&self.inputs(context, spec)?))
    }

    /// Whether anything may have changed. If it fails, the view stays as it was.
    pub fn update(&mut self, context: &Context, spec: &SandboxSpec) -> Result<bool> {
        self.programs.extend(context.settings.env().get("PATH").iter().flat_map(std::env::split_paths));
        if !self.has_other_inputs(context, spec)?
            && self.host.as_mut().is_some_and(|it| it.survey.is_current())
        {
            return self.update_pins();
        }
        let host = self.survey_host(context, spec)?;
        (self.pins, self.host) = (Pins::of(host.mounts())?, Some(host));
        Ok(true)
    }

    pub fn update_pins(&mut self) -> Result<bool> {
        let Some(host) = self.host.as_ref().filter(|_| !self.pins.survey.is_current()) else {
            return Ok(false);
        };
        self.pins = Pins::of(host.mounts())?;
        Ok(true)
    }

    fn survey_host(&self, context: &Context, spec: &SandboxSpec) -> Result<HostPart> {
        let (env, mounts, inputs) = (context.settings.env(), &spec.plan.mounts, self.inputs(context, spec)?);
        mounts.iter().try_for_each(|mount| context.places.refuse_mount(&mount.host))?;
        let site = Site::new(context, &self.folder, spec.project.as_deref(), mounts)?;
        let (mut layout, mut survey) = (system::LAYOUT.clone(), Survey::default());
        // The host may replace one, which uncovers it.
        for (path, _) in layout.iter().filter(|(_, place)| **place == Place::Hidden) {
            survey.look(path);
        }
        if self.has_mounts() {
            system::add_own_folders(&mut layout, &self.folder, &paths::home(&context.settings)?);
            name_files::add(&mut layout, &self.folder, &mut survey);
        } else {
            layout.extend(["home", "tmp"].map(|name| (self.folder.join(name), Place::WRITABLE)));
        }
        let home = if self.has_mounts() { site.home.clone() } else { self.folder.join("home") };
        let by_proxy: Vec<_> = context.settings.lists(SECRETS)?.into_keys().collect();
        let copier = Copier { site: &site, mask: Mask::new(context.settings.config(), env, &by_proxy), home };
        let named_by_git = git_settings::copy(&copier, env, &mut survey, upkeep_setting(mounts));

        let can_overlay = &|folder: &Path| self.has_mounts() && !self.not_overlaid.contains(folder);
        let mut tools = Tools {
            site: &site,
            env,
            copier: &copier,
            survey: &mut survey,
            layout: &mut layout,
            can_overlay,
            unusable: Vec::new(),
        };
        LISTS.settings.iter().for_each(|name| tools.add_settings(&site.locate(name, env), name.as_ref()));
        let added = tools.add_listed().and_then(|()| tools.add_programs(&self.programs));
        added.and_then(|()| tools.add_interpreter()).map_err(failed_to("prepare", &self.folder))?;
        named_by_git.iter().for_each(|path| tools.add_read_only(path));
        let unusable_variables = tools.unusable;

        let spellings = inputs.listed.iter().map(|(path, _)| path).chain(&inputs.linked_cwd);
        mounted::add(&mut layout, mounts, spellings, &copier, &mut survey);
        stand_ins::update(&self.folder, &layout);
        Ok(HostPart { site: site.into(), unusable_variables, layout, inputs, survey })
    }

    pub fn layout(&self) -> Layout {
        let mut layout = self.host.as_ref().map(|host| host.layout.clone()).unwrap_or_default();
        let (pinned, absent) = match self.means {
            Means::Namespaces => (&self.pins.pinned[..], &[][..]),
            Means::Seatbelt => (&self.pins.pinned[..], &self.pins.absent[..]),
            // It cannot protect a file in a writable folder.
            Means::Landlock => return layout,
        };
        for pin in pinned.iter().chain(absent) {
            layout.insert(pin.clone(), Place::READ_ONLY);
            layout.anchor(pin);
        }
        for checkout in self.pins.checkouts.iter().filter(|_| self.has_mounts()) {
            if !layout.shows(checkout) {
                layout.insert(checkout.clone(), Place::Hidden);
            }
        }
        layout
    }
}

/// Those that say where a tool's folder or a settings file is.
fn moving_variables(env: &Env) -> Env {
    let of_tools = LISTS.tools.iter().filter_map(|tool| tool.variable.as_deref());
    let names =
        of_tools.chain(BASE_FOLDERS.map(|(variable, _)| variable)).chain(["HOME", "GIT_CONFIG_GLOBAL"]);
    names.filter_map(|name| Some((name.into(), env.get(name)?.clone()))).collect()
}
