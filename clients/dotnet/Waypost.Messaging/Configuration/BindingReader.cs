using System.Globalization;
using System.Text.RegularExpressions;
using System.Xml.Linq;

namespace Waypost.ServiceModel;

/// <summary>Reads a &lt;binding&gt;. <c>waypost import</c> says why the other attributes have no effect.</summary>
internal static class BindingReader
{
    private static readonly string[] Idle =
    [
        "name", "deadLetterQueue", "customDeadLetterQueue", "exactlyOnce", "durable", "useMsmqTracing", "queueTransferProtocol",
        "useActiveDirectory", "receiveContextEnabled", "validityDuration", "openTimeout", "closeTimeout", "sendTimeout",
        "receiveTimeout", "maxBufferPoolSize", "serializationFormat",
    ];

    private static readonly Regex PrivateQueue = new(@"^net\.msmq://[^/]+/private\$?/([^;]+)$", RegexOptions.IgnoreCase | RegexOptions.CultureInvariant);

    public static Endpoint Defaults() => new("") { WcfDefaults = true, OvertakeRetries = true };

    /// <summary>An endpoint without an address.</summary>
    public static Endpoint Read(XElement binding)
    {
        var endpoint = Defaults();
        foreach (var attribute in binding.OwnAttributes().Where(attribute => !attribute.Name.Is(Idle)))
        {
            object _ = attribute.Name.LocalName.ToLowerInvariant() switch
            {
                "receiveretrycount" => endpoint.ReceiveRetryCount = (int)Number(attribute, 0, int.MaxValue),
                "maxretrycycles" => endpoint.MaxRetryCycles = (int)Number(attribute, 0, int.MaxValue),
                "retrycycledelay" => endpoint.RetryCycleDelay = Length(attribute),
                "receiveerrorhandling" => endpoint.ReceiveErrorHandling = (ReceiveErrorHandling)Choice(attribute, Enum.GetNames(typeof(ReceiveErrorHandling))),
                "maxreceivedmessagesize" => endpoint.MaxReceivedMessageSize = Number(attribute, 1, long.MaxValue),
                "timetolive" => endpoint.TimeToLive = Length(attribute),
                "usesourcejournal" => endpoint.UseSourceJournal = Choice(attribute, "true", "false") == 0,
                _ => throw attribute.Unknown(),
            };
        }

        var isCustom = binding.Given("deadLetterQueue") is { } kind && Choice(kind, "None", "System", "Custom") == 2;
        endpoint.DeadLetterQueue = (isCustom, binding.Given("customDeadLetterQueue")) switch
        {
            (true, { } queue) => PrivateQueue.Match(Uri.UnescapeDataString(queue.Value.Trim())) is { Success: true } match
                ? match.Groups[1].Value
                : throw queue.Mistake("cannot be used: write net.msmq://localhost/private/QUEUE, without a subqueue"),
            (true, null) => throw binding.Mistake("a Custom deadLetterQueue needs customDeadLetterQueue"),
            (false, { } queue) => throw queue.Mistake("needs deadLetterQueue=\"Custom\""),
            (false, null) => null,
        };
        return binding.Elements().FirstOrDefault(child => !child.Name.Is("security", "readerQuotas")) is { } stray
            ? throw stray.Mistake($"<{stray.Name.LocalName}> cannot stand in a binding, which holds <security> and <readerQuotas>")
            : endpoint;
    }

    private static long Number(XAttribute attribute, long least, long most) =>
        long.TryParse(attribute.Value, NumberStyles.Integer, CultureInfo.InvariantCulture, out var number) && number >= least && number <= most
            ? number
            : throw attribute.Mistake($"cannot be used: write a whole number from {least} to {most}");

    private static TimeSpan Length(XAttribute attribute) =>
        attribute.Value.Trim().Equals("Infinite", StringComparison.OrdinalIgnoreCase) ? TimeSpan.MaxValue
        : TimeSpan.TryParse(attribute.Value, CultureInfo.InvariantCulture, out var length) && length >= TimeSpan.Zero ? length
        : throw attribute.Mistake("cannot be used: write [d.]hh:mm:ss, with hours up to 23 and minutes and seconds up to 59, or Infinite");

    private static int Choice(XAttribute attribute, params string[] names) =>
        Array.FindIndex(names, name => name.Equals(attribute.Value.Trim(), StringComparison.OrdinalIgnoreCase)) is >= 0 and var index
            ? index
            : throw attribute.Mistake($"cannot be used: write one of {string.Join(", ", names)}");
}
