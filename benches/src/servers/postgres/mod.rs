//! The same catalog in PostgreSQL: the same two checks, and a row and a log row in one statement.

mod wire;

use std::{
    fs::{self, File},
    io::{BufWriter, Write},
    net::SocketAddr,
    os::unix::{
        fs::{MetadataExt, OpenOptionsExt, chown},
        process::CommandExt,
    },
    path::Path,
    process::Command,
};

use streambook::StreamIdentifier;

use self::wire::Connection;
use super::{Client, Server, check_names, free_addresses, wait_until};
use crate::{
    Result,
    clients::runtime,
    peers::record_of,
    process::{Process, Signals, output_of},
    streams::stream_id,
};

/// `fsync`, `synchronous_commit` and `full_page_writes` stay on.
const TUNING: &[&str] = &[
    "shared_buffers=2GB",
    "wal_buffers=16MB",
    "wal_level=minimal",
    "max_wal_senders=0",
    "min_wal_size=2GB",
    "max_wal_size=16GB",
    "checkpoint_timeout=30min",
    "plan_cache_mode=force_generic_plan",
    "jit=off",
    "track_activities=off",
    "update_process_title=off",
];

const TABLES: &str = "
    CREATE EXTENSION pg_prewarm;
    CREATE TABLE log (position bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, body bytea);
    CREATE TABLE streams (tenant text, namespace text, name text, record bytea,
        PRIMARY KEY (tenant, namespace, name));
    CREATE TABLE tombstones (tenant text, namespace text, name text,
        PRIMARY KEY (tenant, namespace, name));
    ANALYZE tombstones";

/// A server that has run for a while reuses its WAL files, which is faster than making them.
const MAKE_WAL_FILES: &str = "
    SELECT pg_logical_emit_message(false, '', ''), pg_switch_wal() FROM generate_series(1, 8)";

/// The primary key is the check that the name is free.
const CREATE: &str = "
    WITH created AS (
        INSERT INTO streams SELECT 'default', $1::text, $2::text, $3::bytea
        WHERE NOT EXISTS
            (SELECT FROM tombstones WHERE tenant = 'default' AND namespace = $1 AND name = $2)
        RETURNING record)
    INSERT INTO log (body) SELECT record FROM created RETURNING position";

const LOAD: &str =
    "SELECT record FROM streams WHERE tenant = 'default' AND namespace = $1 AND name = $2";

const USER: &str = "postgres";
const NOBODY: u32 = 65534;
/// A fast shutdown, which writes a checkpoint, and an immediate one, which also ends the backends.
const SIGNALS: Signals = Signals { clean: libc::SIGINT, at_once: libc::SIGQUIT };

pub struct Postgres {
    process: Process,
    address: SocketAddr,
    password: String,
}

/// PostgreSQL refuses to run as root, so root runs it as `nobody`.
fn other_user() -> Result<Option<u32>> {
    Ok((fs::metadata("/proc/self")?.uid() == 0).then_some(NOBODY))
}

fn program(name: &str) -> Result<Command> {
    let prefix = std::env::var_os("STREAMBOOK_POSTGRES");
    let prefix = prefix.ok_or("STREAMBOOK_POSTGRES is not set: use ./x bench")?;
    let mut command = Command::new(std::path::absolute(prefix)?.join("bin").join(name));
    if let Some(user) = other_user()? {
        command.uid(user).gid(user).current_dir("/");
    }
    Ok(command)
}

/// The password keeps the machine's other users from a superuser's connection.
fn init(dir: &Path, data: &Path, password: &Path) -> Result {
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(password)?;
    write!(file, "{:032x}", fastrand::u128(..))?;
    let user = other_user()?;
    [dir, password].into_iter().try_for_each(|path| chown(path, user, user))?;
    let mut initdb = program("initdb")?;
    initdb.args(["--no-sync", "--no-locale", "--auth=password", "--username", USER]);
    output_of(initdb.arg("--pwfile").arg(password).arg(data)).map(drop)
}

impl Postgres {
    fn psql(&self, statements: &[&str]) -> Result<Command> {
        let mut psql = program("psql")?;
        psql.args(["--no-psqlrc", "--set=ON_ERROR_STOP=1", "--host=127.0.0.1", "--username", USER]);
        psql.arg(format!("--port={}", self.address.port())).env("PGPASSWORD", &self.password);
        psql.args(statements.iter().flat_map(|it| ["--command", it]));
        Ok(psql)
    }
}

impl Server for Postgres {
    const NAME: &str = "PostgreSQL";
    type Client = Connection;

    fn version() -> Result<String> {
        output_of(program("postgres")?.arg("--version"))
    }

    fn fill(dir: &Path, streams: u64) -> Result {
        let path = dir.join("rows");
        let mut rows = BufWriter::new(File::create(&path)?);
        for id in (0..streams).map(stream_id) {
            let record = hex::encode(record_of(id.clone()));
            writeln!(rows, "default,{},{},\\x{record}", id.namespace, id.name)?;
        }
        rows.flush()?;
        let server = runtime()?.block_on(Self::start(dir, 1))?;
        let mut psql = server.psql(&[
            "COPY streams FROM STDIN (FORMAT csv)",
            "INSERT INTO log (body) SELECT record FROM streams",
            "VACUUM (FREEZE, ANALYZE)",
        ])?;
        output_of(psql.stdin(File::open(&path)?))?;
        fs::remove_file(path)?;
        server.stop()
    }

    async fn start(dir: &Path, members: usize) -> Result<Self> {
        assert_eq!(members, 1, "PostgreSQL runs only as a single server");
        let (data, password) = (dir.join("data"), dir.join("password"));
        let is_new = !data.exists();
        if is_new {
            init(dir, &data, &password)?;
        }
        let password = fs::read_to_string(password)?;
        let address = free_addresses(1)?[0];
        let mut command = program("postgres")?;
        command.arg("-D").arg(data).args(["-h", "127.0.0.1", "-k", ""]);
        command.args(["-p", &address.port().to_string()]);
        command.args(TUNING.iter().flat_map(|it| ["-c", it]));
        let mut process = [Process::spawn(&mut command, &dir.join("log"), SIGNALS)?];
        wait_until(&mut process, async || {
            Connection::open(address, USER, &password).await.map(drop)
        })
        .await?;
        let [process] = process;
        let server = Self { process, address, password };
        output_of(&mut server.psql(if is_new {
            &[TABLES, MAKE_WAL_FILES, "CHECKPOINT"]
        } else {
            &["SELECT pg_prewarm('streams'), pg_prewarm('streams_pkey')"]
        })?)?;
        Ok(server)
    }

    async fn connect(&self, _member: usize) -> Result<Connection> {
        let mut connection = Connection::open(self.address, USER, &self.password).await?;
        connection.prepare("create", CREATE).await?;
        connection.prepare("load", LOAD).await?;
        Ok(connection)
    }

    fn stop(self) -> Result {
        self.process.stop()
    }
}

impl Client for Connection {
    async fn create(&mut self, id: StreamIdentifier) -> Result {
        let record = record_of(id.clone());
        let parameters = [id.namespace.as_bytes(), id.name.as_bytes(), &record];
        Ok(self.execute("create", &parameters).await?.map(drop).ok_or("permanently deleted")?)
    }

    async fn load(&mut self, id: &StreamIdentifier) -> Result {
        let row = self.execute("load", &[id.namespace.as_bytes(), id.name.as_bytes()]).await?;
        check_names(row.unwrap_or_default(), id)
    }
}
