from . import pages

BUSY = 75


def test_hosts_with_one_crontab_run_the_job_once(project):
    (crontab,) = pages.blocks("recipes.md", "crontab")
    setting, job = crontab.splitlines()
    assert setting.partition("=")[0] in project.environment  # where it has the address of this test's server
    command = ["sh", "-c", job.split(maxsplit=5)[5]]

    hosts = [project.start(command) for _ in range(3)]
    assert sorted(host.wait(60) for host in hosts) == [0, BUSY, BUSY]
    assert project.start(command).wait(60) == BUSY  # a host whose clock is behind: the job has ended
    assert (project.directory / "reports").read_text() == "report\n"
    assert 0 < project.holder("report").remaining <= 50
