"""A service reads long prompts, and almost none of them come from its prefix cache."""

from gpuledger.findings.rule import Fact, Later, Need, Row, Rule


def _action(row: Row) -> str:
    if (row["peak_cache_use"] or 0) >= row["cache_share"]:
        return "Its KV cache is full: give it more memory, or quantize it (`--kv-cache-dtype fp8`)."
    if row["replicas"] > 1:
        return "Route requests that share a prefix to the same replica."
    return (
        "Turn on prefix caching (vLLM's `--enable-prefix-caching`), and put the fixed part of its "
        "prompts first."
    )


RULE = Rule(
    kind="cache_miss",
    name="Prefix cache misses",
    cause="supply",
    summary="seldom finds a prompt in its prefix cache",
    needs=Need({"served_replicas": "prefix_hit_rate IS NOT NULL"}, "vLLM's or SGLang's metrics"),
    reads="served_replicas",
    # Metrics do not tell how much the prompts share, so it claims no hours.
    query="""
        SELECT job_key, if(job_key IS NULL, service || ' at ' || servers, NULL) AS subject,
            max(service) AS service, max(replicas) AS replicas,
            max(peak_cache_use) AS peak_cache_use,
            sum(prefix_hit_rate * prompt_tokens) / sum(prompt_tokens) AS hit_share,
            sum(prompt_tokens) / sum(prompt_tokens + generated_tokens) AS prompt_share
        FROM served_replicas WHERE prompt_tokens > 0 AND prefix_hit_rate IS NOT NULL
        GROUP BY job_key, subject
        HAVING sum(seconds) >= $held_s AND hit_share < $hit_share
            AND prompt_share >= $prompt_share""",
    facts=(
        Fact(
            "hit_share", "The cache supplied {} of its prompt tokens", "share", "under", "hit_share"
        ),
        Fact(
            "prompt_share",
            ", and prompts were {} of all tokens",
            "share",
            "at least",
            "prompt_share",
        ),
        Fact("peak_cache_use", "The cache was at most {} full", "share"),
        Fact("service", "It serves {}", "text"),
    ),
    action=_action,
    later=Later(
        """job_key IN (SELECT job_key FROM served_replicas
            WHERE prompt_tokens > 0 AND prefix_hit_rate IS NOT NULL
            GROUP BY job_key HAVING sum(seconds) >= $held_s)""",
        "NULL",
        reads="served_replicas",
    ),
)
