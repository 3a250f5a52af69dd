namespace Waypost.ServiceModel;

/// <summary>Optional: any interface whose methods return nothing is a contract.</summary>
[AttributeUsage(AttributeTargets.Interface)]
public sealed class ServiceContractAttribute : Attribute
{
    public string? Name { get; set; }

    /// <summary>Has no effect: a namespace is no part of a call.</summary>
    public string? Namespace { get; set; }

    /// <summary>The contract's name in a configuration file, if it is not the interface's.</summary>
    public string? ConfigurationName { get; set; }
}

/// <summary>Optional: every method of a contract is an operation.</summary>
[AttributeUsage(AttributeTargets.Method)]
public sealed class OperationContractAttribute : Attribute
{
    public string? Name { get; set; }

    /// <summary>Has no effect: every operation is one-way.</summary>
    public bool IsOneWay { get; set; }

    /// <summary>Has no effect: a call names its operation.</summary>
    public string? Action { get; set; }
}

/// <summary>Thrown by a handler for a call that can never succeed, which then goes to <c>;poison</c> at once.</summary>
public sealed class PoisonException(string message, Exception? cause = null) : Exception(message, cause);
