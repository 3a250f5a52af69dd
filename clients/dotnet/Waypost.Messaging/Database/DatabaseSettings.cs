using System.Collections.Concurrent;
using System.Data.Common;
using System.Reflection;
using Waypost.ServiceModel;
#if !NET
using System.Configuration;
#endif

namespace Waypost.Messaging;

/// <summary>The default outbox and inbox, as the appSettings of the program's app.config ask for them.</summary>
internal static class DatabaseSettings
{
    private const string OutboxKey = "Waypost.Outbox", TableKey = "Waypost.Outbox.Table", RelayKey = "Waypost.Outbox.Relay", InboxKey = "Waypost.Inbox";

    private static readonly string[] Keys = [OutboxKey, TableKey, RelayKey, InboxKey];
    private static readonly TimeSpan RetryPause = TimeSpan.FromSeconds(5);

    /// <summary>An outbox and an inbox with one connection string share a scope's connection.</summary>
    private static readonly ConcurrentDictionary<string, ProgramDatabase> Databases = new(StringComparer.OrdinalIgnoreCase);
    private static int _hasStarted;

    public static Setting<Outbox> Outbox { get; } = new(OpenOutbox);

    public static Setting<Inbox> Inbox { get; } = new(OpenInbox);

    /// <summary>Opens the configured outbox, so that rows left by the program's last run are sent even if this run adds none.</summary>
    public static void StartRelay()
    {
        if (Volatile.Read(ref _hasStarted) == 0 && Interlocked.Exchange(ref _hasStarted, 1) == 0)
        {
            Background.Start("Waypost outbox start", () =>
            {
                for (string? trouble = null; !TryOpen(ref trouble);)
                {
                    Thread.Sleep(RetryPause);
                }
            });
        }
    }

    /// <summary>False if the database may answer later.</summary>
    private static bool TryOpen(ref string? trouble)
    {
        try
        {
            _ = Outbox.Value;
            return true;
        }
        catch (Exception error)
        {
            if (trouble != error.Message)
            {
                Background.Log($"the outbox cannot be opened: {trouble = error.Message}");
            }

            return error is not DbException;
        }
    }

    private static Outbox? OpenOutbox()
    {
        var settings = Read();
        if (!settings.TryGetValue(OutboxKey, out var name))
        {
            return null;
        }

        var relay = true;
        if (settings.TryGetValue(RelayKey, out var text) && !bool.TryParse(text, out relay))
        {
            throw Mistake($"{RelayKey} is \"{text}\"; write true or false");
        }

        // A program may take the outbox's ScopeConnection, and SQLite's lock with it, before it first receives.
        _ = Inbox.Value;
        return new(Database(OutboxKey, name), null, settings.TryGetValue(TableKey, out var table) ? table : Messaging.Outbox.DefaultTable, relay);
    }

    private static Inbox? OpenInbox() => Read().TryGetValue(InboxKey, out var name) ? new(Database(InboxKey, name)) : null;

    private static Dictionary<string, string> Read()
    {
        var settings = new Dictionary<string, string>(StringComparer.OrdinalIgnoreCase);
        foreach (var (written, value) in AppSettings())
        {
            var key = written.Trim();
            if (!key.StartsWith(OutboxKey, StringComparison.OrdinalIgnoreCase) && !key.StartsWith(InboxKey, StringComparison.OrdinalIgnoreCase))
            {
                continue;
            }

            // A misspelt inbox would otherwise show only as a message that was handled twice.
            settings[key] = Keys.Contains(key, StringComparer.OrdinalIgnoreCase)
                ? value.Trim()
                : throw Mistake($"{key} is no setting; there are {string.Join(", ", Keys)}");
        }

        return settings;
    }

    private static ProgramDatabase Database(string key, string name) => Databases.GetOrAdd(name, _ =>
    {
        var (provider, connectionString) = ConnectionString(name) ?? throw Mistake($"{key} is \"{name}\", and <connectionStrings> has none of that name");
        var factory = Factory(name, provider.Trim());
        return new(() =>
        {
            var connection = factory.CreateConnection()!;
            connection.ConnectionString = connectionString;
            return connection;
        });
    });

    /// <summary>A provider is named as it is registered, or by its factory's type and assembly.</summary>
    private static DbProviderFactory Factory(string name, string provider)
    {
        try
        {
            return provider.Contains(",")
                ? Type.GetType(provider, throwOnError: true)!.GetField("Instance", BindingFlags.Public | BindingFlags.Static)?.GetValue(null) as DbProviderFactory
                    ?? throw new ArgumentException("it has no field Instance that is a DbProviderFactory")
                : DbProviderFactories.GetFactory(provider);
        }
        catch (Exception cause) when (cause is ArgumentException or TypeLoadException or IOException)
        {
            throw Mistake(
                $"the providerName \"{provider}\" of the connection string {name} cannot be used ({cause.Message}); "
                + "give a registered name, or a factory such as \"Npgsql.NpgsqlFactory, Npgsql\"");
        }
    }

    private static ServiceConfigurationException Mistake(string cause) => new(ServiceConfiguration.ProgramFile, null, cause);

#if NET
    private static IEnumerable<(string Key, string Value)> AppSettings() =>
        Entries("appSettings").Select(entry => (entry.Text("key") ?? "", entry.Text("value") ?? ""));

    private static (string Provider, string Text)? ConnectionString(string name) =>
        Entries("connectionStrings").LastOrDefault(entry => name.Equals(entry.Text("name"), StringComparison.OrdinalIgnoreCase)) is { } found
            ? (found.Text("providerName") ?? "", found.Text("connectionString") ?? "")
            : null;

    /// <summary>.NET has ConfigurationManager only as a package.</summary>
    private static IEnumerable<System.Xml.Linq.XElement> Entries(string section) =>
        File.Exists(ServiceConfiguration.ProgramFile) ? ConfigurationXml.Load(ServiceConfiguration.ProgramFile).Named(section).Named("add") : [];
#else
    private static IEnumerable<(string Key, string Value)> AppSettings() =>
        ConfigurationManager.AppSettings.AllKeys.Select(key => (key, ConfigurationManager.AppSettings[key] ?? ""));

    private static (string Provider, string Text)? ConnectionString(string name) =>
        ConfigurationManager.ConnectionStrings[name] is { } found
            ? (found.ProviderName is { Length: > 0 } provider ? provider : "System.Data.SqlClient", found.ConnectionString)
            : null;
#endif

    /// <summary>A value that is opened at its first use unless the program has set it. A failure is not remembered.</summary>
    internal sealed class Setting<T>(Func<T?> open)
        where T : class
    {
        private readonly object _lock = new();
        private bool _isKnown;

        public T? Value
        {
            get
            {
                lock (_lock)
                {
                    (field, _isKnown) = (_isKnown ? field : open(), true);
                    return field;
                }
            }

            set
            {
                lock (_lock)
                {
                    (field, _isKnown) = (value, true);
                }
            }
        }
    }
}
