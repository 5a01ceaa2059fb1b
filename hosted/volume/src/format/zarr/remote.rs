//! S3 and web servers, through the `object_store` crate with its own credentials and retries.

use std::future::Future;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::aws::AmazonS3Builder;
use object_store::http::HttpBuilder;
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path;
use object_store::{ClientOptions, Error, GetOptions, GetRange, ObjectStore, ObjectStoreExt};

use super::location::{Bucket, Location, Part, wrong_length};
use crate::Runtime;
use crate::format::Problem;
use crate::job::Job;

/// A call that waits looks this often whether the job is to stop.
const CHECK_INTERVAL: Duration = Duration::from_millis(50);
const PAGE_LEN: usize = 1000;
const CONCURRENT_COPY_COUNT: usize = 16;

struct Remote {
    store: Box<dyn ObjectStore>,
    /// What lists the store's objects. A web server has none.
    lister: Option<Box<dyn PaginatedListStore>>,
    /// Its one thread moves the bytes of all connections. The callers do the rest.
    executor: tokio::runtime::Runtime,
    runtime: Runtime,
}

pub(super) fn connect(job: &Job<'_>, address: &str) -> Result<Location, Problem> {
    let (scheme, rest) = address.split_once("://").expect("it is an address");
    let (host, key) = rest.split_once('/').unwrap_or((rest, ""));
    // It fails only if the program has chosen another provider, which serves as well.
    #[expect(deprecated, reason = "the provider with post-quantum algorithms is slow to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let (store, lister, key): (Box<dyn ObjectStore>, Option<Box<dyn PaginatedListStore>>, _) =
        match &*scheme.to_lowercase() {
            "s3" => {
                let bucket =
                    AmazonS3Builder::from_env().with_bucket_name(host).build().map_err(problem)?;
                (Box::new(bucket.clone()), Some(Box::new(bucket)), Path::parse(key))
            }
            "http" | "https" => {
                let options =
                    ClientOptions::new().with_allow_http(scheme.eq_ignore_ascii_case("http"));
                let server = HttpBuilder::new()
                    .with_url(format!("{scheme}://{host}"))
                    .with_client_options(options);
                (Box::new(server.build().map_err(problem)?), None, Path::from_url_path(key))
            }
            _ => {
                return Err(Problem::new(
                    format!("Gabion cannot reach {scheme}:// addresses"),
                    "use s3:// or https://",
                ));
            }
        };
    let key =
        key.map_err(|cause| Problem::new(cause.to_string(), "check the address"))?.to_string();
    let executor =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    Ok(Location::Remote(
        Arc::new(Remote { store, lister, executor, runtime: job.runtime.clone() }),
        key,
    ))
}

/// Returns the error with all its causes, on one line.
fn problem(error: Error) -> Problem {
    let mut text = error.to_string();
    let mut source = std::error::Error::source(&error);
    while let Some(cause) = source {
        if !text.contains(&cause.to_string()) {
            text += &format!(": {cause}");
        }
        source = cause.source();
    }
    let advice = "check the address and the server; S3 takes its endpoint and its keys from the \
        variables AWS_*, and AWS_SKIP_SIGNATURE=true opens a public bucket";
    Problem::new(Vec::from_iter(text.split_whitespace()).join(" "), advice)
}

fn path_of(key: &str) -> Result<Path, Problem> {
    Path::parse(key).map_err(|cause| Problem::new(cause.to_string(), "choose another name"))
}

impl Remote {
    /// Waits for `call`, unless the job is cancelled or its world ends first.
    fn wait<V>(&self, call: impl Future<Output = V>) -> Result<V, Problem> {
        let mut call = std::pin::pin!(call);
        loop {
            self.runtime.check()?;
            if let Ok(value) = self
                .executor
                .block_on(async { tokio::time::timeout(CHECK_INTERVAL, &mut call).await })
            {
                return Ok(value);
            }
        }
    }

    fn complete<V>(&self, call: impl Future<Output = Result<V, Error>>) -> Result<V, Problem> {
        self.wait(call)?.map_err(problem)
    }
}

impl Bucket for Remote {
    fn get(
        &self,
        key: &str,
        part: Part,
        limit_bytes: u64,
        bytes: &mut Vec<u8>,
    ) -> Result<Option<String>, Problem> {
        let (range, wanted_bytes) = match part {
            Part::Whole => (None, None),
            Part::Range(range) => {
                (Some(GetRange::Bounded(range.clone())), Some(range.end - range.start))
            }
            Part::Tail(len) => (Some(GetRange::Suffix(len)), Some(len)),
        };
        let path = path_of(key)?;
        let object = match self
            .wait(self.store.get_opts(&path, GetOptions::new().with_range(range)))?
        {
            Err(Error::NotFound { source, .. }) if !source.to_string().contains("NoSuchBucket") => {
                return Ok(None);
            }
            found => found.map_err(problem)?,
        };
        let len = object.range.end - object.range.start;
        if len > limit_bytes || wanted_bytes.is_some_and(|wanted| wanted != len) {
            return Err(wrong_length());
        }
        let version = format!("{:?} {}", object.meta.e_tag, object.meta.last_modified);
        bytes.clear();
        bytes.reserve_exact(len as usize);
        let mut pieces = object.into_stream();
        while let Some(piece) = self.complete(pieces.try_next())? {
            bytes.extend_from_slice(&piece);
        }
        if bytes.len() as u64 == len { Ok(Some(version)) } else { Err(wrong_length()) }
    }

    fn children(&self, prefix: &str) -> Result<Option<Vec<String>>, Problem> {
        let Some(lister) = &self.lister else { return Ok(None) };
        let options =
            PaginatedListOptions { delimiter: Some("/".into()), ..PaginatedListOptions::default() };
        let prefix = Some(format!("{prefix}/")).filter(|_| !prefix.is_empty());
        let page = self.complete(lister.list_paginated(prefix.as_deref(), options))?.result;
        let paths = page
            .common_prefixes
            .into_iter()
            .chain(page.objects.into_iter().map(|object| object.location));
        Ok(Some(paths.filter_map(|path| path.filename().map(str::to_owned)).collect()))
    }

    fn list(
        &self,
        prefix: &str,
        visit: &mut dyn FnMut(Vec<String>) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        let mut keys =
            self.store.list(Some(&path_of(prefix)?)).map_ok(|object| object.location.to_string());
        loop {
            let page: Vec<_> = self.complete((&mut keys).take(PAGE_LEN).try_collect())?;
            let is_last = page.len() < PAGE_LEN;
            visit(page)?;
            if is_last {
                return Ok(());
            }
        }
    }

    fn put(&self, key: &str, bytes: Vec<u8>) -> Result<(), Problem> {
        self.complete(self.store.put(&path_of(key)?, bytes.into())).map(drop)
    }

    fn copy(&self, pairs: Vec<[String; 2]>) -> Result<(), Problem> {
        let paths = Result::<Vec<_>, Problem>::from_iter(
            pairs.iter().map(|[from, to]| Ok([path_of(from)?, path_of(to)?])),
        )?;
        let copies = stream::iter(&paths).map(|[from, to]| self.store.copy(from, to));
        self.complete(copies.buffer_unordered(CONCURRENT_COPY_COUNT).try_collect())
    }

    fn delete(&self, keys: Vec<String>) -> Result<(), Problem> {
        let paths = Result::<Vec<_>, _>::from_iter(keys.iter().map(|key| path_of(key)))?;
        self.complete(
            self.store
                .delete_stream(stream::iter(paths).map(Ok).boxed())
                .map_ok(drop)
                .try_collect(),
        )
    }
}
