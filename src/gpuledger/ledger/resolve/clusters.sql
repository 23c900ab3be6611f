-- Many exports name no cluster. Such a record joins the cluster of the same job in another
-- export, else of its node, else the only one that is named, unless none of the unnamed nodes is
-- in that; '' is the unnamed cluster.

CREATE TEMP TABLE node_homes AS
SELECT node, min(cluster) AS cluster FROM mentioned_nodes WHERE node IS NOT NULL
GROUP BY node HAVING count(DISTINCT cluster) = 1;

SET VARIABLE only_cluster = (
    SELECT if(min(first_cluster) = max(last_cluster) AND (bool_or(named AND unnamed)
            OR NOT bool_or(unnamed) OR NOT bool_or(named)),
        min(first_cluster), '')
    FROM (
        SELECT min(cluster) AS first_cluster, max(cluster) AS last_cluster,
            node IS NOT NULL AND first_cluster IS NOT NULL AS named,
            node IS NOT NULL AND bool_or(cluster IS NULL AND NOT of_outage) AS unnamed
        FROM mentioned_nodes GROUP BY node)
);
