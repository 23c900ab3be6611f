-- What a cluster's nodes say of jobs whose place is unknown.
CREATE TEMP TABLE only_nodes AS
SELECT cluster, min(node) AS node FROM capacity WHERE gpus > 0
GROUP BY cluster HAVING count(DISTINCT node) = 1;

-- Such a job is on the cluster's only model, or its only one of that family.
CREATE TEMP TABLE only_models AS
WITH fleet AS (
    SELECT DISTINCT cluster, c.gpu_model, family
    FROM capacity c LEFT JOIN models ON models.spelling = c.gpu_model WHERE gpus > 0
)
SELECT cluster, if(grouping(family) = 1, '', family) AS family, min(gpu_model) AS gpu_model
FROM fleet GROUP BY GROUPING SETS ((cluster), (cluster, family)) HAVING count(*) = 1;
