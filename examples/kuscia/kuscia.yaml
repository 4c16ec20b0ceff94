# A domain to try things with. An autonomous domain with no domainKeyData makes its key in var/certs at its first start.
mode: autonomy
domainID: alice
runtime: runp
logLevel: INFO

agent:
  plugins:
    - name: env-import
      config:
        envList:
          - envs:
              - name: SITE
                value: east

# Skiff's own settings. This image has no layers and runs the machine's own programs, so nothing is downloaded.
skiff:
  images:
    builtin:
      - name: example/engine:1
