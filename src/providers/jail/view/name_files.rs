//! The jail's own `/etc/hosts` and `/etc/resolv.conf`. With the host's, a name would reach us as a bare address, or
//! with a search domain added. The host's resolver applies both, after a yes.

use std::fs;
use std::path::Path;

use super::survey::Survey;
use crate::providers::jail::layout::{Layout, Place};

pub fn add(layout: &mut Layout, folder: &Path, survey: &mut Survey) {
    let system = rustix::system::uname();
    let hosts = format!(
        "127.0.0.1 localhost\n::1 localhost ip6-localhost\n127.0.1.1 {}\n",
        system.nodename().to_string_lossy()
    );
    for (name, text) in [("hosts", hosts.as_str()), ("resolv.conf", "nameserver 127.0.0.1\nsearch .\n")] {
        let (path, own) = (Path::new("/etc").join(name), folder.join(name));
        // The host may replace it, which uncovers it.
        survey.look(&path);
        let is_written =
            fs::read(&own).is_ok_and(|old| old == text.as_bytes()) || fs::write(&own, text).is_ok();
        if is_written
            && path.symlink_metadata().is_ok()
            && layout.get(Path::new("/etc")) == Some(&Place::READ_ONLY)
        {
            layout.insert(path, Place::Own(own));
        }
    }
}
