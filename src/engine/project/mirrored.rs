//! Where a sandbox on another machine finds a project: in a copy, or in the very folder.

use std::path::Path;

use crate::changes::mirror::{GitFacts, Holds, Mirror};
use crate::engine::copy::SandboxFiles;
use crate::executor::Io;
use crate::failure::Result;
use crate::helper::message::{Answer, FileRequest};
use crate::helper::mirror::filter::DRAFT;
use crate::ids::SandboxId;
use crate::provider_api::{Context, Description, MIRRORS, Mount, Sandbox};
use crate::providers::{git_identity, git_path_setting, ignore_files};

/// Where runs find the project, and its mirror. There is none where the sandbox has this very folder.
pub async fn open(
    project: &Path,
    id: &SandboxId,
    sandbox: &dyn Sandbox,
    provider: &Description,
    holds: &Holds,
    files: SandboxFiles<'_>,
) -> Result<(String, Option<Mirror>)> {
    if provider.may_share_folders && is_shared(project, files).await? {
        return Ok((project.to_string_lossy().into(), None));
    }
    let (env, home) = (files.context.settings.env(), &files.executor.greeting().home);
    let resolving = files.request(FileRequest::Resolve(vec![home.clone()]), Io::default());
    let (real, identity, ignore_files, hooks) = tokio::join!(
        resolving,
        git_identity(env, project),
        ignore_files(env, project),
        git_path_setting(env, project, "core.hooksPath")
    );
    // The guard follows links, and must still find itself in the project.
    let real = if let Answer::Paths(paths) = real? { paths.concat().pop() } else { None };
    let home = real.as_ref().unwrap_or(home).trim_end_matches('/');
    let folder = sandbox.mirror_folder().unwrap_or_else(|| match provider.is_container {
        true => format!("{home}/projects"),
        false => format!("{home}/{MIRRORS}/{id}"),
    });
    let root = format!("{folder}/{}", name_of(project));
    let git = GitFacts { identity: identity.unwrap_or_default(), ignore_files, hooks };
    Ok((root.clone(), Some(Mirror::new(project, root, git, holds))))
}

pub fn name_of(project: &Path) -> String {
    project.file_name().map_or("project".into(), |name| name.to_string_lossy().into())
}

/// A copy made with `rsync -a` has the same names and times, so only a new file can tell.
async fn is_shared(folder: &Path, files: SandboxFiles<'_>) -> Result<bool> {
    let Ok(mark) = tempfile::NamedTempFile::with_prefix_in(DRAFT, folder) else { return Ok(false) };
    let paths = vec![mark.path().to_string_lossy().into()];
    // The account there may see the folder, and yet have no leave to write in it.
    Ok(files.stat(&paths).await?[0].mode != 0
        && files.request(FileRequest::Remove(paths), Io::default()).await.is_ok())
}

/// Our own settings and state, if the sandbox has those very folders. The guard must then see them as the host's.
pub async fn own_folders(provider: &Description, files: SandboxFiles<'_>) -> Result<Vec<Mount>> {
    let Context { settings, places, .. } = files.context;
    let are_shared = provider.may_share_folders && is_shared(&places.host, files).await?;
    let folders = [settings.config().home(), &places.root].into_iter().filter(|_| are_shared);
    Ok(folders.map(|folder| Mount::at_own_path(folder, true)).collect())
}

/// The same place in the copy at `root`, for a directory in the copy that an earlier sandbox had.
pub fn moved(directory: &str, root: &str) -> Option<String> {
    let ((home, rest), (_, own)) = (directory.split_once(MIRRORS)?, root.split_once(MIRRORS)?);
    let (id, place) = (own.split('/').nth(1)?, rest.strip_prefix('/')?.split_once('/')?.1);
    Some(format!("{home}{MIRRORS}/{id}/{place}"))
        .filter(|moved| moved != directory && Path::new(moved).starts_with(root))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_directory_follows_its_project_into_the_next_sandbox() {
        let moved = |directory: &str| super::moved(directory, "/h/.hermes-sandbox/mirrors/new/shop");
        assert_eq!(
            moved("/h/.hermes-sandbox/mirrors/old/shop/src").unwrap(),
            "/h/.hermes-sandbox/mirrors/new/shop/src"
        );
        let others =
            ["/h/.hermes-sandbox/mirrors/new/shop", "/h/.hermes-sandbox/mirrors/old/shop2", "/h/shop"];
        assert_eq!(others.map(moved), [None, None, None]);
    }
}
