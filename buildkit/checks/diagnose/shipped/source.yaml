# Getting the source and what it downloads.
schema: 1
rules:
  - id: submodules-missing
    match:
      - "Could not find any of CMakeLists.txt"
      - "Did you run 'git submodule update"
      - any: ["{Please run|Try running|Did you forget}*git submodule update"]
        needs_failure: true
      - "{Submodule initalization|Submodule initialization} failed"
      - "{Unable to find current revision in submodule path|Fetched in submodule path * but it did not contain}"
      - "{submodule|submodules}{ | * }{not initialized|not checked out|uninitialized}"
      - "Missing submodule"
      - "{No url found for submodule path|Failed to recurse into submodule path|Unable to checkout '*' in submodule path}"
      - "fatal error: {|'}{cpuinfo.h|ideep.hpp|ck/ck.hpp|cute/tensor.hpp|sleef.h|xnnpack.h|onnx/onnx_pb.h|fp16.h|psimd.h|fxdiv.h|pthreadpool.h|gloo/algorithm.h|cutlass/cutlass.h|flatbuffers/flatbuffers.h|cudnn_frontend.h|httplib.h|pocketfft_hdronly.h}"
      - "No module named '{peachpy|opcodes}"
      - any:
          - "{Could not access submodule|Cannot update submodule|Submodule '*' could not be updated|No submodule mapping found in .gitmodules|Could not find remote branch in submodule|Needed a single revision}"
        needs_failure: true
      - any: ["does not {contain a CMakeLists.txt file|appear to contain CMakeLists.txt}", "No download info given for"]
        with: ["{(add_subdirectory)|ExternalProject_Add|_ep_add_download_command|Building wheel torch-*}"]
        without: ["{c10/hip|ATen/hip|src/THH}"]
      # Other projects take these from the system.
      - any: ["fatal error: {|'}{pybind11/pybind11.h|fmt/format.h|fmt/core.h|Eigen/Core|nlohmann/json.hpp}"]
        with: ["{Building wheel torch-*|torch_cpu.dir|torch_python.dir|c10.dir}"]
    explanation: >-
      The submodules under third_party are missing, incomplete or at the wrong commits. A plain
      clone and GitHub's automatic archives do not include them, and a checkout does not move them.
    fix: >-
      On a node with network access, run `git submodule sync` and `git submodule update --init
      --recursive --force`. If that changes nothing, run `git submodule deinit -f .` first (it
      discards edits in the submodules), or make a new recursive clone.

  - id: offline-download
    explains: [submodules-missing]
    match:
      - any:
          - "{Each download failed|error: downloading '*' failed}"
          - "{Could not|Couldn't} resolve {host|hostname}"
          - "unable to resolve host address"
          - "{Failed to connect to|Failed connect to|unable to connect to} *{port 443|port 80|.com|.org}"
          - "ssh: connect to host {github|gitlab}.com"
          - "urlopen error *{Name or service not known|name resolution|Network is unreachable|timed out|Connection refused|No route to host}"
          - "{CondaHTTPError: HTTP 000|dial tcp*i/o timeout|dial tcp: lookup}"
        without: &not-offline
          - "{certificate verify failed|SSL certificate problem|CERTIFICATE_VERIFY_FAILED}"
          - "{returned error: 404|Proxy Authentication Required}"
        needs_failure: true
      - any: ["{NewConnectionError|ConnectTimeoutError|NameResolutionError|Failed to establish a new connection}"]
        in_warnings: true
        with: ["{No matching distribution found|Could not install packages|Max retries exceeded}"]
        without: *not-offline
        unless: ["ProxyError"]
        needs_failure: true
      - any:
          - "Failed to clone repository: 'http*"
          - "{Temporary failure in name resolution|Name or service not known}"
          - "unable to access 'http*': * {timed out|unreachable|refused}"
          - "{curl: (6)|curl: (7)|curl: (28)|Network is unreachable}"
        without: *not-offline
        with: ["{https|http}://*", "{pypi|github|download|downloading}"]
        needs_failure: true
        level: broad
      - any:
          - "{Couldn't connect to server|Could not connect to server|Timeout was reached|Resolving timed out}"
          - "{We couldn't connect to 'http*|LocalEntryNotFoundError}"
          - "{Connecting to *:443... failed|HTTP 000 CONNECTION FAILED|dns error: failed to lookup address}"
          - "dial tcp*{network is unreachable|connection refused|no route to host}"
          - "{Temporary failure resolving|unable to look up * (port 9418)}"
        without: *not-offline
        needs_failure: true
      - any: ["couldn't connect to host", "{HTTPSConnectionPool|HTTPConnectionPool}(host=*Max retries exceeded", "Unable to execute HTTP request"]
        unless: ["{ProxyError|SSLError}"]
        without: *not-offline
        needs_failure: true
    explanation: >-
      A download failed, because this node could not reach the server. Compute nodes often have no
      internet access.
    fix: >-
      Set the site's https_proxy, or fetch everything beforehand on a login node (submodules, `pip
      download`, model files) and work offline. Then give pip --no-index --find-links and
      --no-build-isolation. To avoid the downloads of PyTorch's configure, set USE_NNPACK=0 and
      USE_SYSTEM_NCCL=1, or the variable that its message names (PYTHON_SIX_SOURCE_DIR,
      AOTRITON_INSTALLED_PREFIX).

  - id: certificate
    match:
      - any:
          - "{certificate verify failed|CERTIFICATE_VERIFY_FAILED|SSL certificate problem}"
          - "{server certificate verification failed|certificate signed by unknown authority}"
          - "{error setting certificate|Peer's Certificate issuer is not recognized|cannot verify *'s certificate}"
        in_warnings: true
        needs_failure: true
    explanation: >-
      The server's TLS certificate is not trusted here: a proxy re-signs traffic, or the CA bundle
      is old or missing.
    fix: >-
      Point SSL_CERT_FILE, REQUESTS_CA_BUNDLE, PIP_CERT and GIT_SSL_CAINFO at the site's CA bundle
      (often /etc/pki/tls/certs/ca-bundle.crt). Do not switch verification off.

  - id: proxy
    explains: [offline-download, submodules-missing]
    match:
      - any:
          - "{ProxyError|Proxy Authentication Required|CONNECT tunnel failed|Tunnel connection failed}"
          - "{Could not resolve proxy|Received HTTP code <n> from proxy}"
        in_warnings: true
        needs_failure: true
      - "Proxy tunneling failed"
    explanation: The proxy could not be reached, or refused the request.
    fix: >-
      Check https_proxy, http_proxy and no_proxy against the site's documentation, and git's own
      http.proxy; compute nodes may need another proxy than login nodes.

  - id: git-ref-missing
    match:
      - "{couldn't find remote ref|Remote branch * not found in upstream|reference is not a tree|not our ref}"
      - "pathspec '*' did not match any file(s) known to git"
      - any:
          - "{Server does not allow request for unadvertised object|fatal: invalid reference:|fatal: bad revision|is not a commit and a branch}"
        needs_failure: true
    explanation: The repository has no such branch, tag or commit, or a shallow clone lacks it.
    fix: Check the name with `git ls-remote URL`, and fetch it (`git fetch --tags --unshallow`).

  - id: git-access
    match:
      - "{Repository not found|fatal: repository '*' {not found|does not exist}}"
      - "fatal: {Authentication failed|could not read Username}"
      - "does not appear to be a git repository"
      - any: ["Permission denied (publickey", "Host key verification failed"]
        with: ["Could not read from remote repository"]
    explanation: The repository's address is wrong, or you are not authorised to read it from here.
    fix: >-
      Try `git ls-remote URL`. Use the https address for a public repository, or add an ssh key or
      a token that works without a prompt.

  - id: download-interrupted
    match:
      - any:
          - "{RPC failed;|fatal: early EOF|unexpected disconnect while reading sideband packet}"
          - "{ReadTimeoutError|IncompleteRead(|gzip: stdin: unexpected end of file}"
          - "Remote end closed connection without response"
        needs_failure: true
      - any:
          - "{index-pack failed|invalid index-pack output|The remote end hung up unexpectedly|transfer closed with outstanding read data|Download incomplete|GnuTLS recv error}"
        needs_failure: true
    explanation: A download broke off part of the way through.
    fix: >-
      Try again, with less to fetch (`git clone --depth 1 --shallow-submodules`) or a longer
      `pip --timeout`.

  - id: checksum-mismatch
    match:
      - "{DO NOT MATCH THE HASHES|computed checksum did NOT match|does not match expected value}"
    explanation: A download is not the file that was expected; it is damaged, or it has changed.
    fix: Delete it from the cache and fetch it again. Change the hash only if you know why it differs.

  - id: git-ownership
    match:
      - any: ["{detected dubious ownership in repository|fatal: unsafe repository}"]
        needs_failure: true
    explanation: Git refuses a repository that belongs to another user.
    fix: Use your own clone, or trust this one with `git config --global --add safe.directory DIR`.

  - id: git-lock
    match:
      - "Unable to create '*.lock': File exists"
    explanation: Another git is working in this repository, or one was killed and left its lock.
    fix: If no git is running there, on any node, delete the .lock file named here.

  - id: patch-failed
    match:
      - "{patch does not apply|error: patch failed:|Hunk #<n> FAILED|can't find file to patch}"
      - any: ["Reversed (or previously applied) patch detected"]
        needs_failure: true
    explanation: A patch does not fit this source; it is for another version, or is already applied.
    fix: >-
      Start from a clean checkout of the version that the patch was made for, rebase the patch, or
      drop it if upstream has the change.

  - id: git-local-changes
    match:
      - any: ["would be overwritten by {checkout|merge}", "already exists and is not {an empty directory|a valid git repo}"]
        needs_failure: true
    explanation: >-
      Git stopped because it would overwrite existing files or local changes, such as those that
      hipify makes.
    fix: Save what you need (`git stash -u`), or clone into a new directory.

  - id: download-failed
    level: symptom
    match:
      - any: ["Download step for * failed", "file DOWNLOAD cannot compute hash on failed download", "Failed to download"]
        needs_failure: true
    explanation: A download failed. The node may have no internet access, or the address may be gone.
    fix: >-
      Try the address with `curl -I` on this node. If it is offline, fetch the file beforehand on a
      login node.

  - id: url-gone
    explains: [offline-download]
    match:
      - any: ["{HTTP Error 404|returned error: 404|404 Client Error|ERROR 404: Not Found}"]
        needs_failure: true
    explanation: The server has no file at this address.
    fix: Check the version in the address, or use a newer release of whatever downloads it.

  - id: bundled-library-mismatch
    level: broad
    match:
      - any: ["error: *{no member named|has no member|is not a member of|no type named|has not been declared|no matching function}"]
        regex: '[''" ](libkineto|gloo|onnx\w*|fbgemm|ideep|dnnl|mkldnn|tensorpipe|fmt|pybind11|flatbuffers)(::|'')'
      - "error: {'|use of undeclared identifier '|unknown type name '}{xnn|cpuinfo|pthreadpool|dnnl|mkldnn}_*"
    explanation: >-
      The source uses a name that the headers of one of its bundled libraries lack. That submodule is
      at another commit, or another copy of the library comes first.
    fix: >-
      Run `git submodule sync && git submodule update --init --recursive`, take other copies (conda's,
      /usr/local's) off the include path, and delete the build directory.

  - id: download-not-authorised
    explains: [offline-download]
    level: broad
    match:
      - any: ["{GatedRepoError|Cannot access gated repo|401 Client Error|403 Client Error|HTTP Error {401|403}|returned error: {401|403}}"]
        unless: ["proxy"]
        needs_failure: true
    explanation: The server refused the download, because it needs a login or an accepted licence.
    fix: Check the address, and give the job a token that may read it (for Hugging Face, HF_TOKEN).
