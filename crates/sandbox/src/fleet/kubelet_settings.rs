//! The settings that a kubelet knows. Talos checks none of them when it takes a config.

use serde_json::Value;

use super::validate::is_among;

const FLAGS: &str = "address allowed-unsafe-sysctls anonymous-auth authentication-token-webhook \
    authentication-token-webhook-cache-ttl authorization-mode \
    authorization-webhook-cache-authorized-ttl authorization-webhook-cache-unauthorized-ttl \
    cgroup-driver cgroup-root cgroups-per-qos client-ca-file cloud-config cloud-provider \
    cluster-dns cluster-domain config-dir container-log-max-files container-log-max-size \
    contention-profiling cpu-cfs-quota cpu-cfs-quota-period cpu-manager-policy \
    cpu-manager-policy-options cpu-manager-reconcile-period enable-controller-attach-detach \
    enable-debugging-handlers enable-server enforce-node-allocatable event-burst event-qps \
    eviction-hard eviction-max-pod-grace-period eviction-minimum-reclaim \
    eviction-pressure-transition-period eviction-soft eviction-soft-grace-period \
    exit-on-lock-contention experimental-allocatable-ignore-eviction experimental-mounter-path \
    fail-cgroupv1 fail-swap-on feature-gates file-check-frequency hairpin-mode \
    healthz-bind-address healthz-port hostname-override housekeeping-interval \
    http-check-frequency image-credential-provider-bin-dir image-credential-provider-config \
    image-gc-high-threshold image-gc-low-threshold image-service-endpoint \
    kernel-memcg-notification kube-api-burst kube-api-content-type kube-api-qps kube-reserved \
    kube-reserved-cgroup kubelet-cgroups local-storage-capacity-isolation lock-file \
    log-flush-frequency log-json-info-buffer-size log-json-split-stream log-text-info-buffer-size \
    log-text-split-stream logging-format make-iptables-util-chains manifest-url \
    manifest-url-header max-open-files max-pods maximum-dead-containers \
    maximum-dead-containers-per-container memory-manager-policy minimum-container-ttl-duration \
    minimum-image-ttl-duration node-ip node-labels node-status-max-images \
    node-status-update-frequency oom-score-adj pod-cidr pod-infra-container-image \
    pod-manifest-path pod-max-pids pods-per-core port protect-kernel-defaults provider-id \
    qos-reserved read-only-port register-node register-schedulable register-with-taints \
    registry-burst registry-qps reserved-cpus reserved-memory resolv-conf root-dir \
    rotate-certificates rotate-server-certificates runtime-cgroups runtime-request-timeout \
    seccomp-default serialize-image-pulls streaming-connection-idle-timeout sync-frequency \
    system-cgroups system-reserved system-reserved-cgroup tls-cert-file tls-cipher-suites \
    tls-min-version tls-private-key-file topology-manager-policy topology-manager-policy-options \
    topology-manager-scope v vmodule volume-plugin-dir volume-stats-agg-period";

const FIELDS: &str = "address allowedUnsafeSysctls cgroupDriver cgroupsPerQOS clusterDNS \
    clusterDomain configMapAndSecretChangeDetectionStrategy containerLogMaxFiles \
    containerLogMaxSize containerLogMaxWorkers containerLogMonitorInterval contentType cpuCFSQuota \
    cpuCFSQuotaPeriod cpuManagerPolicy cpuManagerPolicyOptions cpuManagerReconcilePeriod \
    crashLoopBackOff enableContentionProfiling enableControllerAttachDetach \
    enableDebugFlagsHandler enableDebuggingHandlers enableProfilingHandler enableServer \
    enableSystemLogHandler enableSystemLogQuery enforceNodeAllocatable eventBurst eventRecordQPS \
    evictionHard evictionMaxPodGracePeriod evictionMinimumReclaim \
    evictionPressureTransitionPeriod evictionSoft evictionSoftGracePeriod failCgroupV1 failSwapOn \
    featureGates fileCheckFrequency hairpinMode healthzBindAddress healthzPort httpCheckFrequency \
    imageGCHighThresholdPercent imageGCLowThresholdPercent imageMaximumGCAge imageMinimumGCAge \
    imagePullCredentialsVerificationPolicy imageServiceEndpoint iptablesDropBit \
    iptablesMasqueradeBit kernelMemcgNotification kubeAPIBurst kubeAPIQPS kubeReserved \
    kubeReservedCgroup localStorageCapacityIsolation logging makeIPTablesUtilChains maxOpenFiles \
    maxParallelImagePulls maxPods memoryManagerPolicy memorySwap memoryThrottlingFactor \
    mergeDefaultEvictionSettings nodeLeaseDurationSeconds nodeStatusMaxImages \
    nodeStatusReportFrequency nodeStatusUpdateFrequency oomScoreAdj podCIDR podLogsDir \
    podPidsLimit podsPerCore preloadedImagesVerificationAllowlist providerID qosReserved \
    readOnlyPort registerNode registerWithTaints registryBurst registryPullQPS reservedMemory \
    reservedSystemCPUs resolvConf runtimeRequestTimeout seccompDefault serializeImagePulls \
    serverTLSBootstrap showHiddenMetricsForVersion shutdownGracePeriod \
    shutdownGracePeriodByPodPriority shutdownGracePeriodCriticalPods singleProcessOOMKill \
    streamingConnectionIdleTimeout syncFrequency systemReserved systemReservedCgroup tlsCertFile \
    tlsCipherSuites tlsMinVersion tlsPrivateKeyFile topologyManagerPolicy \
    topologyManagerPolicyOptions topologyManagerScope tracing userNamespaces volumePluginDir \
    volumeStatsAggPeriod";

/// A flag in `machine.kubelet` on which the kubelet exits.
pub fn unknown_flag(settings: &Value) -> Option<&str> {
    unknown(&settings["extraArgs"], FLAGS)
}

/// Whether Talos can make the kubelet's configuration from `machine.kubelet`.
pub fn is_decodable(settings: &Value) -> bool {
    unknown(&settings["extraConfig"], FIELDS).is_none()
}

fn unknown<'a>(map: &'a Value, known: &str) -> Option<&'a str> {
    (map.as_object()?.keys().map(String::as_str)).find(|key| !is_among(key, known))
}
