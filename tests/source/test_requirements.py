"""The wheel's requirements come from the source's build backend, before the compile."""

PATCH = "--- a/needs.txt\n+++ b/needs.txt\n@@ -1 +1 @@\n-filelock\n+packaging\n"


def test_computed_requirements_are_pinned_at_fetch_and_follow_their_files(kit, manifest, project):
    computed = '["six", *Path("needs.txt").read_text().split()]'
    project.edit("setup.py", '["six"]', computed)
    project.commit({"needs.txt": "filelock\n", "requirements.txt": "hypothesis\n"})

    def fetch(*flags):
        """The pinned names, and whether the backend was asked."""
        kit.build("--until", "fetch", *flags)
        log = max(kit.home.glob("test/runs/*/fetch.log")).read_text()
        assert "Build files have been written" not in log
        names = {package["name"] for package in kit.last_lock()["run_packages"]["packages"]}
        return names - {"pip", "six"}, "wheel_requirements.py" in log

    assert fetch() == ({"filelock"}, True)
    project.edit("csrc/tensor.c", "return INNER_REVISION", "return 2")
    assert fetch() == ({"filelock"}, False)
    (kit.sites / "needs.patch").write_text(PATCH)
    kit.site(manifest, patches=["needs.patch"])
    assert fetch() == ({"packaging"}, True)
    kit.site(manifest)
    assert fetch("--offline") == ({"filelock"}, True)
