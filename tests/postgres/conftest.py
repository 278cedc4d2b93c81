"""A PostgreSQL server of our own, with pgvector, on a Unix socket."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from uuid import uuid4

import pytest

DEPLOY_SCRIPT = Path(__file__).parents[2] / "deploy" / "postgres.sql"


def run(program, *arguments, **options):
    if not (found := shutil.which(program, path=os.environ.get("POSTGRES_BIN") or None)):
        pytest.exit(f"{program} is not on PATH; set POSTGRES_BIN to the folder that has it", 4)
    subprocess.run([found, *arguments], check=True, stdout=subprocess.DEVNULL, **options)


@pytest.fixture(scope="session")
def socket_folder():
    user = "nobody" if os.geteuid() == 0 else None  # Postgres refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        as_owner, data = {"user": user, "cwd": folder}, f"--pgdata={folder}/data"
        run("initdb", data, "--username=admin", "--auth=trust", "--locale=C.UTF-8", **as_owner)
        settings = f"-k {folder} -c listen_addresses= -c fsync=off"
        run("pg_ctl", "start", data, f"--log={folder}/log", "-o", settings, **as_owner)
        try:
            yield folder
        finally:
            run("pg_ctl", "stop", data, "--mode=immediate", **as_owner)


class Database:
    """A new database, owned by a new role that is no superuser, as mindD's would be."""

    def __init__(self, folder):
        self.role = f"mindd_{uuid4().hex[:8]}"
        self.dsn = f"host={folder} dbname={self.role} user={self.role}"
        self.admin_dsn = f"host={folder} dbname={self.role} user=admin"
        create = (
            f"CREATE ROLE {self.role} LOGIN",
            f"CREATE DATABASE {self.role} OWNER {self.role}",
        )
        run("psql", f"host={folder} dbname=postgres user=admin", "-c", create[0], "-c", create[1])

    def as_superuser(self, statement):
        run("psql", self.admin_dsn, "-c", statement)

    def apply_deploy_script(self):
        run("psql", self.admin_dsn, "-v", f"role={self.role}", "-f", DEPLOY_SCRIPT)


@pytest.fixture
def database(socket_folder):
    return Database(socket_folder)
