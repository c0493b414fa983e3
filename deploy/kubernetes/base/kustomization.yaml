apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: agent-reach
resources: [shared.yaml, registry.yaml, router.yaml, executor.yaml, prober.yaml]
