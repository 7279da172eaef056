//! Sends any number of requests as a series of pipelines of bounded size.

use cacheguard_client::redis::Value;
use cacheguard_client::{Connection, Request, Result};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};

/// A whole pipeline shares one timeout, so it must stay short.
pub const REQUESTS_PER_PIPELINE: usize = 1024;

/// The outcomes of each pipeline of `size` requests. The next is sent only when it is asked for.
pub fn batches(
    connection: &Connection,
    requests: &[Request],
    size: usize,
) -> impl Stream<Item = Vec<Result<Value>>> + Unpin {
    Box::pin(stream::iter(requests.chunks(size)).then(|batch| connection.pipeline(batch)))
}

/// The outcome of each request, in order.
pub fn outcomes(
    connection: &Connection,
    requests: &[Request],
) -> impl Stream<Item = Result<Value>> + Unpin {
    batches(connection, requests, REQUESTS_PER_PIPELINE).flat_map(stream::iter)
}

/// Runs the requests for their effect. Sends no further pipeline after an error.
pub async fn run(connection: &Connection, requests: &[Request]) -> Result<()> {
    outcomes(connection, requests)
        .map_ok(drop)
        .try_collect()
        .await
}
