# How to learn where this machine's package managers download from. It names no host: docs/network.md has the reasons.
#   program     its default counts only if this is on PATH
#   variables   are read as settings
#   files       are read line by line. `${NAME:-usual}` is a variable, and `*` is a glob
#   keys        a pattern for the settings that name such a host. Others with `proxy` in them name a proxy
#   replacing   a pattern for the settings that take the place of its default
#   default     shell text that prints its default addresses, run in `/` and remembered until the program changes
- program: python3
  variables: PIP_INDEX_URL PIP_EXTRA_INDEX_URL PIP_FIND_LINKS PIP_PROXY
  files: >-
    /etc/pip.conf /etc/xdg/pip/pip.conf ~/.pip/pip.conf ${XDG_CONFIG_HOME:-~/.config}/pip/pip.conf ${PIP_CONFIG_FILE}
    ~/Library/Application*Support/pip/pip.conf
  keys: index.url$|find.links$
  replacing: ^(pip_)?index.url$
  # -S, or an editable install would put the project on its path. A system without pip often has pip's wheel.
  default: >-
    python3 -I -S -c "import glob, os, sys;
    library = os.path.dirname(os.__file__);
    sys.path += [library + '/site-packages', '/usr/lib/python3/dist-packages'];
    sys.path += glob.glob(library + '/ensurepip/_bundled/pip*.whl') + glob.glob('/usr/share/python-wheels/pip*.whl');
    from pip._internal.models.index import PyPI;
    print(PyPI.simple_url, 'https://' + PyPI.file_storage_domain)"

- program: uv
  variables: UV_DEFAULT_INDEX UV_INDEX UV_INDEX_URL UV_EXTRA_INDEX_URL UV_FIND_LINKS
  files: /etc/uv/uv.toml ${XDG_CONFIG_HOME:-~/.config}/uv/uv.toml ${UV_CONFIG_FILE}
  keys: ^url$|index$|index.url$|find.links$
  replacing: ^(uv_)?(index.url|default(_index)?)$
  default: uv help pip install | command -p grep -i 'default:.*/simple'

- program: npm
  variables: npm_config_registry NPM_CONFIG_REGISTRY npm_config_proxy npm_config_https_proxy
  files: /etc/npmrc ${NPM_CONFIG_USERCONFIG:-~/.npmrc} ~/.bunfig.toml
  keys: registry$
  replacing: ^(npm_config_)?registry$
  default: npm config get registry --no-update-notifier --logs-max=0

- program: yarn
  variables: YARN_REGISTRY YARN_NPM_REGISTRY_SERVER
  files: ~/.yarnrc ~/.yarnrc.yml
  keys: registry(_?server)?$
  replacing: registry(_?server)?$
  default: COREPACK_ENABLE_NETWORK=0 yarn config get registry

- program: cargo
  variables: CARGO_REGISTRIES_*_INDEX CARGO_HTTP_PROXY
  # `dl` is where an index sends downloads. Its `api` takes uploads, and is left out.
  files: >-
    ${CARGO_HOME:-~/.cargo}/config ${CARGO_HOME:-~/.cargo}/config.toml
    ${CARGO_HOME:-~/.cargo}/registry/index/*/config.json
  keys: ^registry$|index$|^dl$
  replacing: ^replace-with$
  # No command prints it.
  default: >-
    LC_ALL=C command -p grep -aoE 'sparse\+https://index[a-z0-9.-]+/' "$(rustup which cargo || command -v cargo)"

- program: go
  variables: GOPROXY
  files: ${XDG_CONFIG_HOME:-~/.config}/go/env
  keys: ^goproxy$
  replacing: ^goproxy$
  default: export GOTOOLCHAIN=local; go env GOPROXY; echo "https://$(go env GOSUMDB | command -p cut -d+ -f1)"

- program: conda
  variables: CONDA_CHANNEL_ALIAS CONDA_CHANNELS
  files: /etc/conda/.condarc ~/.condarc ~/.conda/.condarc ~/.config/conda/.condarc ~/.mambarc ${CONDARC}
  keys: channel
  replacing: channel_alias$
  # It is not run, as it is Python too.
  default: >-
    cd -P "$(command -p dirname "$(command -p readlink -f "$(command -v conda)")")/.." &&
    command -p grep -hE '^DEFAULT_CHANNEL_ALIAS|/pkgs/main' lib/python*/site-packages/conda/base/constants.py

- program: micromamba
  default: micromamba config list channel_alias --all

- program: gem
  files: ~/.gemrc
  keys: sources$
  replacing: sources$
  default: gem sources

- program: apt-get
  files: >-
    /etc/apt/sources.list /etc/apt/sources.list.d/*.list /etc/apt/sources.list.d/*.sources /etc/apt/mirrors/*.list
    /etc/apt/apt.conf /etc/apt/apt.conf.d/*prox*
  keys: ^deb|^uris$|^https?$

# Only for their proxies.
- files: >-
    /etc/gitconfig ${GIT_CONFIG_GLOBAL:-~/.gitconfig} ${XDG_CONFIG_HOME:-~/.config}/git/config ~/.curlrc ~/.wgetrc
    /etc/wgetrc
