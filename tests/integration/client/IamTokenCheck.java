import java.net.URLDecoder;
import java.nio.charset.StandardCharsets;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import java.util.Set;
import javax.security.auth.callback.Callback;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;

/** Lets a broker take a token in MSK's form from one access key. It does not verify the signature. */
public class IamTokenCheck implements AuthenticateCallbackHandler {
    private static final String SIGNED_REQUEST =
        "https://kafka\\.eu-west-1\\.amazonaws\\.com/\\?Action=kafka-cluster:Connect"
            + ".*X-Amz-Credential=AKIDMADEUP/.*X-Amz-Signature=\\p{XDigit}{64}.*";

    record Token(String value, Set<String> scope, long lifetimeMs, String principalName, Long startTimeMs)
        implements OAuthBearerToken {}

    public void handle(Callback[] callbacks) {
        for (Callback callback : callbacks) {
            if (callback instanceof OAuthBearerValidatorCallback check) {
                String url = new String(Base64.getUrlDecoder().decode(check.tokenValue()), StandardCharsets.UTF_8);
                long now = System.currentTimeMillis();
                if (URLDecoder.decode(url, StandardCharsets.UTF_8).matches(SIGNED_REQUEST)) {
                    check.token(new Token(check.tokenValue(), Set.of(), now + 900_000, "agent", now));
                } else {
                    check.error("invalid_token", null, null);
                }
            }
        }
    }

    public void configure(Map<String, ?> settings, String mechanism, List<AppConfigurationEntry> entries) {}

    public void close() {}
}
