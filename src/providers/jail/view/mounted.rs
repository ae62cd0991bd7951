//! Adds the project and `jail_paths` to a layout.

use std::path::PathBuf;

use super::settings::Copier;
use super::survey::Survey;
use crate::provider_api::Mount;
use crate::providers::jail::layout::{Layout, Place};

/// Last, as it hides what is private in all that is shown. `spellings` may reach the mounts through links.
pub fn add<'a>(
    layout: &mut Layout,
    mounts: &[Mount],
    spellings: impl Iterator<Item = &'a PathBuf>,
    copier: &Copier<'_>,
    survey: &mut Survey,
) {
    let site = copier.site;
    layout.retain(|path, place| !(place.is_the_hosts() && site.is_writable(path)));
    layout.extend(mounts.iter().map(|mount| (mount.host.clone(), Place::Host { writable: mount.writable })));
    for Mount { host, writable, .. } in mounts {
        survey.look(host);
        match layout.around(host) {
            // It only lifts a pin. As a mount, it could still not be replaced.
            Some(&Place::WRITABLE) if *writable => drop(layout.remove(host)),
            Some(place) if place.is_the_hosts() => layout.anchor(host),
            _ => {
                layout.anchor(host);
                // Without mounts the home is elsewhere, and `~/…` must still lead there.
                host.strip_prefix(&site.home).into_iter().for_each(|name| copier.link(name, host));
            }
        }
    }
    for found in spellings
        .filter_map(|path| survey.resolve(path, &site.writable))
        .filter(|it| site.is_listed(&it.real))
    {
        layout.extend(found.links.into_iter().map(|(link, text)| (link, Place::Link(text))));
    }
    for folder in &site.private {
        if layout.shows(folder) && !layout.contains_key(folder) && survey.look(folder).is_some() {
            layout.insert(folder.clone(), Place::Hidden);
            layout.anchor(folder);
        }
    }
}
